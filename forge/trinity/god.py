"""The God gives each new life a policy and a Sword, and runs the ticks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forge.algorithms.base import Algorithm
from forge.cluster import Ascend, Cluster, runtime
from forge.config import Config
from forge.config.topology import gpu_share
from forge.envs.base import Env, endings
from forge.envs.checks.validate import validate
from forge.errors import UsageError
from forge.experience.extra_inputs import ExtraInputs
from forge.experience.life_stats import LifeCounter, LifeStats
from forge.populations.players import Player, groups_of, sources_of
from forge.trinity.messages import Outcome, Share, View
from forge.trinity.role import Role, own_state, set_own_state
from forge.trinity.sword import Sword


class God(Role):
    """Runs a batch of worlds. Override `assign`.

    `config` is the run's config, `env` the environment, `populations` their names, and
    `generator` a numpy generator that is saved with the run.
    """

    def __init__(
        self,
        config: Config,
        env: Env,
        players: Sequence[Player],
        seating: np.ndarray,
        sword: type[Sword],
        seed: int,
        algorithm: type[Algorithm] | None = None,
        first_world: int = 0,
        cluster: Cluster | None = None,
    ) -> None:
        """Without an algorithm it only plays. With a cluster, the slots are split among
        `config.swords` Swords that run on it."""
        super().__init__()
        self.config, self.env, self._step_env = config, env, env.step
        self.populations = [player.name for player in players if not player.extra]
        self._source_of = sources_of(players)
        self._algorithm = None if algorithm is None else algorithm(config)
        self._seats_copies = any(one.algorithm and one.algorithm.pairs for one in players)
        self.generator = np.random.default_rng(seed)
        self._seating, self._group_of_player = seating, groups_of(players, env)
        self._inputs = ExtraInputs(
            env, config.critic, any(player.spec.indices for player in players)
        )
        self._lives = LifeCounter(env.world, len(players), not env.persistent)
        self._actions = env.new_actions()
        self._noise_width = max(len(lay.branches) + lay.dimensions for lay in env.action_layouts)
        self._player = seating.astype(np.int16)
        self._alive, self._life = np.zeros(env.slots, bool), env.life.copy()
        self._outcome: Outcome | None = None
        self._ticks = 0
        self._league_odds: dict[int, float] = {}
        self._on_tick: Callable[..., None] | None = None

        # A slot never changes Sword, so neither does a life. Few populations to a Sword
        # make for large batches.
        self._sharded = cluster is not None
        by_seat = np.array_split(seating.argsort(kind="stable"), config.swords if cluster else 1)
        self._shares = [np.sort(share) for share in by_seat]
        seeds = np.random.SeedSequence(seed).generate_state(len(by_seat)).tolist()
        first_slot, teams = first_world * len(env.agents), env.team[: len(env.agents)]
        shares = (Share(env.group[share], first_slot + share, teams) for share in self._shares)
        arguments = [
            (config, players, self._group_of_player, share, sword_seed, algorithm)
            for share, sword_seed in zip(shares, seeds, strict=True)
        ]
        self._swords = Ascend(
            cluster,
            sword,
            arguments,
            seeds=seeds if cluster else None,
            timeout=config.timeout,
            gpus=gpu_share(config, cluster.gpus) if cluster else 0,
        )

    def assign(self, slots: np.ndarray) -> np.ndarray:
        """The index of the population that plays each life just born in `slots`."""
        return self._source_of[self._seating[slots]]

    @runtime
    def _play(self) -> None:
        """Play one rollout, for as long as the algorithm wants."""
        assert self._algorithm is not None
        ticks, envs = 0, self.config.envs
        while not self._algorithm.has_played(ticks, self._lives.finished * envs / self.env.worlds):
            self._tick(record=True)
            ticks += 1
        self._to_swords("_finish", self._view())

    @runtime
    def _tick(
        self, record: bool, greedy: bool = False, steer: Callable[[Any], None] | None = None
    ) -> None:
        """Play one tick. `steer` may edit the actions before the environment gets them."""
        env = self.env
        view = self._view()
        if not greedy:
            view.noise = self.generator.random((env.slots, self._noise_width), np.float32)
        answers = self._to_swords("_tick", view, record)
        for share, moves in zip(self._shares, answers, strict=True):
            for group, slots, actions in moves:
                for key, values in actions.items():
                    self._actions[group][key][share[slots]] = values
        if steer is not None:
            steer(self._actions)
        acted = env.acts & self._alive
        self._step_env(self._actions)
        self._ticks += 1
        validate(env, self._ticks)
        self._outcome = self._judge(acted)
        if self._on_tick is not None:
            self._on_tick(env, self._view().player, self._inspect)

    def _inspect(self) -> tuple[np.ndarray, np.ndarray]:
        answers = self._to_swords("_inspect", self._view())
        order = np.concatenate(self._shares).argsort()
        values, probabilities = (
            np.concatenate(parts)[order] for parts in zip(*answers, strict=True)
        )
        return values, probabilities

    def _judge(self, acted: np.ndarray) -> Outcome:
        """Count the tick, and work out which lives it ended and how."""
        env, config, lived = self.env, self.config, self._alive
        died, truncated = endings(env, lived, self._life)
        reward = np.where(lived, env.reward, np.float32(0))
        self._lives.step(self._player, acted, reward)

        cut = np.zeros_like(died)
        if config.max_life is not None:
            cut = ~died & env.acts & (self._lives.age >= config.max_life)
        ended, truncated = died | cut, truncated | cut
        if ended.any():
            self._lives.end(np.flatnonzero(ended), self._player, died, env.infos)
            if not env.persistent:
                self._lives.end_episodes(lived, died)
        self._alive = lived & ~ended

        if config.team_reward:
            team = env.world * len(env.teams) + env.team
            mean = np.bincount(team, reward) / np.maximum(np.bincount(team, lived), 1)
            reward += np.float32(config.team_reward) * (mean[team] - reward) * lived
        return Outcome(reward, ended, truncated, self._inputs.final(cut) if truncated.any() else {})

    def _view(self) -> View:
        """The slots as they are now, once the newborn have their players."""
        env = self.env
        born = np.flatnonzero(env.alive & ~self._alive)
        if len(born):
            populations = self._checked(born, np.array(self.assign(born)))
            self._player[born] = self._stand_ins(born, populations)
            self._alive[born], self._life[born] = True, env.life[born]
        masks = {group: env.masks[group] for group in env.groups}
        return View(self._inputs.now(), masks, env.acts & env.alive, self._player, self._ticks)

    def _stand_ins(self, slots: np.ndarray, players: np.ndarray) -> np.ndarray:
        """Pass new lives on to perturbed copies of their populations, or to the league."""
        for population in np.unique(players) if self._seats_copies else ():
            # The seating spreads each population's copies over its slots in all realms.
            copies = self._seating[self._source_of[self._seating] == population]
            given = np.flatnonzero(players == population)
            seated = self._seating[slots[given]]
            spare = self.generator.choice(copies, len(given)) if len(copies) else population
            players[given] = np.where(self._source_of[seated] == population, seated, spare)
        if self._league_odds and self._league_has_room():
            opponents, odds = map(np.array, zip(*self._league_odds.items(), strict=True))
            drawn = self.generator.random(len(slots)) < self.config.league_share
            for group in self.env.groups:
                fit = self._group_of_player[opponents] == group
                given = np.flatnonzero(drawn & (self.env.group[slots] == group))
                if fit.any():
                    chances = odds[fit] / odds[fit].sum()
                    players[given] = self.generator.choice(opponents[fit], len(given), p=chances)
        return players

    def _league_has_room(self) -> bool:
        """Opponents that live long would otherwise come to hold most of the slots."""
        opponents = np.count_nonzero(self._alive & (self._player >= len(self.populations)))
        return bool(opponents <= self.config.league_share * self.env.alive.sum())

    def _checked(self, slots: np.ndarray, players: np.ndarray) -> np.ndarray:
        count = len(self.populations)
        if players.shape != slots.shape or players.dtype.kind not in "iu":
            raise UsageError("God.assign must return one whole number for each slot.")
        if players.min() < 0 or players.max() >= count:
            raise UsageError(f"God.assign must return populations from 0 to {count - 1}.")
        if (wrong := self._group_of_player[players] != self.env.group[slots]).any():
            agent, name = self.env.agent_name(slots[wrong][0]), self.populations[players[wrong][0]]
            raise UsageError(f"Agent '{agent}' does not have the spaces of population '{name}'.")
        return players

    def _to_swords(self, method: str, view: View, *args: Any) -> list[Any]:
        """Call every Sword with its share of the pending outcome and of a view."""
        outcome, self._outcome = self._outcome, None
        each = [(outcome, view, *args)]
        if self._sharded:
            each = [(outcome and outcome.share(s), view.share(s), *args) for s in self._shares]
        return list(self._swords.step(method, each=each).values())

    def _take_stats(self) -> LifeStats:
        """What lives did since the last take, [worlds, players]."""
        return self._lives.take(self._player, self._alive)

    def _get_state(self) -> dict[str, Any]:
        """Everything but the environment's state."""
        if self._outcome is not None:
            self._to_swords("_settle", self._view())
        return {
            **own_state(self),
            "ticks": self._ticks,
            "generator": self.generator.bit_generator.state,
            "slots": [array.copy() for array in self._slot_arrays()],
            "episodes": self._lives.episodes.copy(),
            "before_cut": self._lives.before_cut.copy(),
            "swords": list(self._swords.step("_get_state").values()),
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        """Restore what `_get_state` gave, after the environment."""
        view = View(self._inputs.now(), {}, self.env.acts, self._player, self._ticks)
        self._swords.step("_set_state", each=[(saved, view) for saved in state["swords"]])
        set_own_state(self, state)
        self._ticks, self._outcome = state["ticks"], None
        self.generator.bit_generator.state = state["generator"]
        for array, saved in zip(self._slot_arrays(), state["slots"], strict=True):
            array[:] = saved
        self._lives.episodes[:] = state.get("episodes", 0)
        self._lives.before_cut[:] = state.get("before_cut", 0)

    def _get_own_states(self) -> dict[str, Any]:
        """The part of `_get_state` that outlasts the lives: its own `state` and its Swords'."""
        return {**own_state(self), "swords": list(self._swords.step("_get_own").values())}

    def _set_own_states(self, state: dict[str, Any]) -> None:
        set_own_state(self, state)
        saved = itertools.cycle(state["swords"])
        self._swords.step("_set_own", each=[(next(saved),) for _ in self._shares])

    def _slot_arrays(self) -> tuple[np.ndarray, ...]:
        return self._player, self._alive, self._life, self._lives.age, self._lives.earned

    def _close(self) -> None:
        self._swords.close()
        self.env.close()
