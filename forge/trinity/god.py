"""The God gives each new life a policy and a Sword, and runs the ticks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forge.algorithms.base import Algorithm
from forge.cluster import Ascend, Cluster, runtime
from forge.cluster.ascend import Args, Result
from forge.config import Config, gpu_share
from forge.envs.base import Env, forget_last_pay
from forge.envs.checks.validate import Validator
from forge.errors import UsageError
from forge.experience.arrays import any_set
from forge.experience.extra_inputs import ExtraInputs
from forge.experience.life_stats import LifeCounter, LifeStats
from forge.experience.sharing import Sharing
from forge.kernels.jit import jit
from forge.populations.coalitions import refuse_strangers
from forge.populations.handover import NOBODY, Handover
from forge.populations.players import Player, groups_of, sources_of
from forge.spaces import Table
from forge.trinity.messages import Broadcast, Outcome, Report, Share, View, add_reports
from forge.trinity.role import Role, overrides, own_state, set_own_state, take_figures
from forge.trinity.sword import Sword

Steer = Callable[[list[Table]], None]
"""Edits a tick's actions before the environment gets them."""


class God(Role):
    """The role that steps a batch of worlds, and assigns each new life to a population.

    `config` is the run's config, `env` the environment, `populations` their names, and `generator`
    a numpy generator that is saved with the run. The God draws the sampling noise, so that sharded
    Swords choose the same actions as a single one.
    """

    for_subclasses = "assign", "env", "populations", "generator"

    def __init__(
        self,
        config: Config,
        env: Env,
        players: Sequence[Player],
        mapping: np.ndarray,
        sword: type[Sword],
        seed: int,
        algorithm: type[Algorithm] | None = None,
        first_world: int = 0,
        cluster: Cluster | None = None,
    ) -> None:
        """`mapping` [slots] has each slot's default player. Without an algorithm it only plays.

        With a cluster, the slots are split among `config.swords` Swords that run on it.
        """
        super().__init__()
        self.config, self.env, self.step_env = config, env, env.step
        self.populations = [player.name for player in players if not player.extra]
        self.generator = np.random.default_rng(seed)
        self.life_counter = LifeCounter(env, len(players))
        self.ticks_played = self._lives_ended = 0
        self.tick_listener: Callable[..., None] | None = None
        """Called after a tick with the env, the slots' players, actions and `inspect_slots`."""
        self._algorithm = (algorithm or Algorithm)(config)
        self._players, self._seating, self._source_of = players, mapping, sources_of(players)
        self._group_of_player = groups_of(players, env)
        self._handover = Handover(config, env, players, mapping, self.generator)
        self._inputs = ExtraInputs(env, config.critic, any(one.spec.indices for one in players))
        learns = np.array([player.learns for player in players])
        self.sharing = Sharing(env, config, learns, bool(algorithm and self._algorithm.has_mixer))
        self._actions, self._noise_width = env.new_actions(), noise_width(env)
        self._player = mapping.astype(np.int16)
        self._alive, self._life = np.zeros(env.slots, bool), env.life.copy()
        self._outcome: Outcome | None = None
        self._validate = Validator(env)

        # A slot never changes Sword, so neither does a life. Few populations to a Sword
        # make for large batches.
        self._sharded = cluster is not None
        parts = np.array_split(mapping.argsort(kind="stable"), config.swords if cluster else 1)
        self._shares = [np.sort(part) for part in parts]
        seeds = np.random.SeedSequence(seed).generate_state(len(parts)).tolist()
        first_slot = first_world * len(env.agents)
        teams, sides = env.team[: len(env.agents)], env.side_of[: len(env.agents)]
        shares = (Share(env.group[one], first_slot + one, teams, sides) for one in self._shares)
        arguments = [
            (config, players, self._group_of_player, share, sword_seed, algorithm)
            for share, sword_seed in zip(shares, seeds, strict=True)
        ]
        self.swords = Ascend(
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

    # Playing

    def load_broadcast(self, broadcast: Broadcast) -> Report:
        """Pass the weights on to the Swords, and give the figures logged since the last time."""
        self._handover.league_odds = broadcast.league_odds
        self.sharing.fade_shaping(broadcast.agent_steps)
        reports = self.swords.call(Sword.load_broadcast, broadcast)
        return add_reports([Report(figures=take_figures(self, "god")), *reports])

    @runtime
    def play_rollout(self) -> None:
        """Play and record ticks for as long as the algorithm wants."""
        ticks, scale, self._lives_ended = 0, self.config.envs / self.env.worlds, 0
        while not self._algorithm.has_played(ticks, self._lives_ended * scale):
            self.play_tick(record=True)
            ticks += 1
        self._send(Sword.finish_rollout, self.view_slots())

    def play_tick(self, record: bool, greedy: bool = False, steer: Steer | None = None) -> None:
        """Ask the Swords for actions, step the worlds, and count what happened."""
        env, view = self.env, self.view_slots()
        if not greedy:
            view.noise = self.generator.random((env.slots, self._noise_width), np.float32)
        answers = self._send(Sword.choose_moves, view, record)
        for share, moves in zip(self._shares, answers, strict=True):
            for group, slots, actions in moves:
                for key, values in actions.items():
                    self._actions[group][key][share[slots] if self._sharded else slots] = values
        if steer is not None:
            steer(self._actions)
        if np.count_nonzero(self._alive) < env.slots:
            forget_last_pay(env)
        self.step_env(self._actions)
        self.ticks_played += 1
        self._validate(self.ticks_played)
        self._outcome = self._count_tick(view.acts)
        if self.tick_listener is not None:
            self.tick_listener(env, self.view_slots().player, self._actions, self.inspect_slots)

    def view_slots(self) -> View:
        """The slots as they are now. It first gives the newborn their players."""
        env = self.env
        born = (env.alive > self._alive).nonzero()[0]
        if len(born):
            players = self._checked(born, np.array(self.assign(born)))
            self._handover.hand_over(born, players, np.where(self._alive, self._player, NOBODY))
            self._player[born] = players
            self._alive[born], self._life[born] = True, env.life[born]
            if self._algorithm.learns_by and overrides(type(self), God.assign):
                refuse_strangers(self._players, self._player, env, self._algorithm.learns_by)
        masks = {group: env.masks[group] for group in env.groups}
        acts = env.acts & env.alive
        return View(self._inputs.now(), masks, acts, self._player, self.ticks_played)

    def inspect_slots(self) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's value [slots] and action probabilities [slots, logits] for the next tick.

        They are NaN for scripts and for slots that do not act.
        """
        found = np.concatenate(self._send(Sword.inspect_slots, self.view_slots()))
        found = found[np.concatenate(self._shares).argsort()]
        return found[:, 0], found[:, 1:]

    def take_life_stats(self) -> LifeStats:
        """What lives did since the last take, [rows, players]."""
        return self.life_counter.take(self._player, self._alive)

    def settle_swords(self) -> None:
        """Tell the Swords the last tick's outcome now, and not with the next tick."""
        if self._outcome is not None:
            self._send(Sword.settle_outcome, self.view_slots())

    def adopt_lives(self) -> None:
        """Take the environment's lives as known, after ticks that were played on a device."""
        self._alive[:], self._life[:] = self.env.alive, self.env.life

    def _send(
        self, method: Callable[[Sword, View, *Args], Result], view: View, *args: *Args
    ) -> list[Result]:
        """Call every Sword with its share of a view, which carries the pending outcome."""
        view.outcome, self._outcome = self._outcome, None
        if not self._sharded:
            return [self.swords.call_local(method, view, *args)]
        return self.swords.call_each(method, [(view.share(one), *args) for one in self._shares])

    def _count_tick(self, acted: np.ndarray) -> Outcome:
        """Count a tick's rewards, and end the lives that died or reached `max_life`."""
        env, counter, lived = self.env, self.life_counter, self._alive
        flags, paid = (env.alive, env.terminated, env.truncated), np.asarray(env.reward, np.float32)
        fallen = counter.fallen.copy()
        reward, died, terminated, truncated = _judge(
            lived, fallen, self._life, env.life, paid, *flags
        )
        ended = died
        counter.step(self._player, acted, reward, env.side_reward)
        if self.config.max_life is not None:
            cut = ~died & env.acts & (counter.age >= self.config.max_life)
            ended, truncated = died | cut, truncated | cut
        self._lives_ended += int(np.count_nonzero(ended))
        over = counter.end(self._player, lived, ended, died, env.infos)
        self._handover.end_episodes(over)
        self._alive = lived > ended
        aftermath = self.sharing.share(reward, self._player, lived, acted, fallen, terminated, over)
        final_obs = self._inputs.final(ended > died) if any_set(truncated) else {}
        return Outcome(reward, ended, truncated, final_obs, aftermath)

    # The players of new lives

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

    # Checkpoints

    def get_full_state(self) -> dict[str, Any]:
        """Everything but the environment's state."""
        self.settle_swords()
        return {
            **own_state(self),
            "ticks": self.ticks_played,
            "generator": self.generator.bit_generator.state,
            "slots": [array.copy() for array in self._slot_arrays()],
            **{name: array.copy() for name, array in self.life_counter.under_way.items()},
            "sharing": dict(self.sharing.state),
            "swords": self.swords.call(Sword.get_full_state),
        }

    def set_full_state(self, state: dict[str, Any]) -> None:
        """Restore what `get_full_state` gave, after the environment."""
        obs = self._inputs.now()
        self.swords.call_each(Sword.set_full_state, [(saved, obs) for saved in state["swords"]])
        set_own_state(self, state)
        self.ticks_played, self._outcome = state["ticks"], None
        self.generator.bit_generator.state = state["generator"]
        for array, saved in zip(self._slot_arrays(), state["slots"], strict=True):
            array[:] = saved
        self.sharing.state = dict(state["sharing"])
        for name, array in self.life_counter.under_way.items():
            array[:] = state[name]

    def get_own_state(self) -> dict[str, Any]:
        """The part of the full state that outlasts the lives: its own `state` and its Swords'."""
        return {**own_state(self), "swords": self.swords.call(Sword.get_own_state)}

    def set_own_state(self, state: dict[str, Any]) -> None:
        set_own_state(self, state)
        saved = itertools.cycle(state["swords"])
        self.swords.call_each(Sword.set_own_state, [(next(saved),) for _ in self._shares])

    def _slot_arrays(self) -> tuple[np.ndarray, ...]:
        counter = self.life_counter
        own = self._player, self._alive, self._life, counter.age, counter.earned
        return *own, *self._handover.slot_arrays


def noise_width(env: Env) -> int:
    """The uniform draws that one action needs, in the widest action space."""
    return max(len(layout.branches) + layout.dimensions for layout in env.action_layouts)


@jit
def _judge(
    lived: np.ndarray,
    fallen: np.ndarray,
    life_before: np.ndarray,
    life: np.ndarray,
    paid: np.ndarray,
    alive: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """What a step paid the living and the fallen; the lives that it ended, as `endings` tells
    them; and of those the terminated and the truncated. All are [slots]."""
    ended = lived & (terminated | truncated | ~alive | (life != life_before))
    cut = ended & truncated & ~terminated
    return np.where(lived | fallen, paid, np.float32(0)), ended, ended & ~cut, cut
