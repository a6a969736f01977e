"""The survival world as an `Env`: it owns the arrays, and compiled code does the work."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.envs.base import Env, Team
from forge.envs.survival import observe, picture, terrain, tick
from forge.envs.survival.rules import Rules
from forge.errors import EnvError, UsageError
from forge.settings import Setting
from forge.spaces import Table
from forge.survival_layout import LAVA, MOVES, STONE, STYLES

_COUNT = Setting(int, 1, "", low=1)
_FLAG = Setting(bool, False, "")


class Survival(Env):
    """Many worlds that never reset. Other keywords are fields of `Rules`.

    `team_sizes` gives each team's slots, in place of `agents` and `populations`. With
    `random_cap`, each world draws at reset how many agents it holds at once.
    Construction compiles nothing and draws no map.
    """

    persistent = True

    def __init__(
        self,
        worlds: int = 1,
        agents: int = 128,
        populations: int = 8,
        combat: bool = False,
        random_cap: bool = False,
        team_sizes: Sequence[int] | None = None,
        **rules: Any,
    ) -> None:
        self.rules = Rules._from_keywords(rules)
        self.combat = _FLAG.read("combat", combat)
        self.random_cap = _FLAG.read("random_cap", random_cap)
        sizes = _team_sizes(agents, populations, team_sizes)
        team_spaces = observe.observation_space(self.rules), self._action_space()
        teams = [
            Team(str(team), *team_spaces, [f"{team}_{member}" for member in range(size)])
            for team, size in enumerate(sizes)
        ]
        super().__init__(teams, _COUNT.read("worlds", worlds))
        self.alive[:] = self.acts[:] = False
        self.infos = {f"death/{cause}": np.zeros_like(self.reward) for cause in tick.CAUSES}
        self.visits = np.zeros((self.worlds, *self.rules.shape), np.uint32)
        """Agent-steps that ended on each tile since the reset. Not part of the state."""

        per_slot, margin = (self.worlds, sum(sizes)), self.rules.radius
        padded = tuple(side + 2 * margin for side in self.rules.shape)
        self._inside = (slice(margin, -margin),) * 2
        self._tiles = np.full((self.worlds, *padded), STONE, np.uint8)
        self._agents = np.zeros(per_slot, tick.AGENT)
        self._orders = np.zeros(per_slot, np.uint32)
        self._counters = np.zeros(self.worlds, tick.COUNTERS)
        self._events = np.zeros(per_slot, tick.EVENT)
        self._seen = np.zeros((*per_slot, self.rules.visible), np.int32)
        self._marks = np.full((*padded, 2), tick.UNMARKED)
        self._scratch = observe.scratch(self.rules, sum(sizes))
        self._ring = terrain.birthplaces(self.rules)
        self._rule_record = self.rules._as_record()
        self._started = False

        identity = repr((self.rules, self.rules.map, self.combat, sizes)).encode()
        self._fingerprint = np.frombuffer(hashlib.sha256(identity).digest()[:16], np.uint8)
        self._agent_limits = _agent_limits(self.rules)

    def reset(self, seed: int) -> None:
        size = len(self.agents)
        outcomes = (self.reward, self.terminated, *self.infos.values())
        for array in (self._agents, self.life, self.visits, *outcomes):
            array[:] = 0
        for world in range(self.worlds):
            rng = np.random.default_rng(int(seed) + world)
            self._tiles[world][self._inside] = terrain.make_map(self.rules, rng)
            generator = rng.integers(2**64, dtype=np.uint64)
            cap = rng.integers(1, size + 1) if self.random_cap else size
            self._counters[world] = (generator, 0, cap)
            self._orders[world] = np.arange(size)
            tick.give_birth(
                self._rule_record[0],
                self._agents[world],
                self.life[self._rows(world)],
                self._orders[world],
                self._counters[world],
                self._ring,
            )
            self._forget_last_tick(world)
        self._observe(0, self.worlds)

    def step(self, actions: Sequence[Table]) -> None:
        if not self._started:
            raise EnvError("The world has not started. Call reset(seed) before step.")
        # A copy, since another dtype or a read-only array would compile the tick again.
        chosen = np.array(actions[0]["action"], np.int64, order="C")
        shape = (self.slots, *self.action_layouts[0].leaves[0].shape)
        if chosen.shape != shape:
            raise EnvError(f"The actions have shape {chosen.shape}, not {shape}.")
        tick.advance(
            self._rule_record,
            chosen.reshape(*self._agents.shape, -1),
            self._tiles,
            self._agents,
            self.life.reshape(self._agents.shape),
            self._orders,
            self._counters,
            self._ring,
            self._seen,
            self._marks,
            self._events,
            self.visits,
            self.reward,
            self.terminated,
            tuple(self.infos[f"death/{cause}"] for cause in tick.CAUSES),
        )
        self._observe(0, self.worlds)

    def get_state(self, world: int) -> Table:
        """Copies of `tiles`, `agents` [agents, 9], `life`, `order`, `counters` and `rules`."""
        return {key: array.copy() for key, array in self._state(world).items()}

    def set_state(self, world: int, state: Table) -> None:
        own = self._state(world)
        self._check(state, own)
        for key, array in own.items():
            if key != "rules":
                array[:] = state[key]
        self._forget_last_tick(world)
        self._observe(world, world + 1)

    def snapshot(self, world: int = 0) -> Table:
        """Copies of what a viewer draws: `tiles` [height, width], and the rest [agents].

        The attack and `died` keys tell of the last tick, and so of the life that held the slot
        before it. Only attacks that landed count. Targets and places are -1 where there is none.
        """
        rows, agents, events = self._rows(world), self._agents[world], self._events[world]
        return {
            "tiles": self._tiles[world][self._inside].copy(),
            "life": self.life[rows].copy(),
            "team": self.team[rows].copy(),
            **{name: agents[name].copy() for name in tick.AGENT_FIELDS},
            **{name: events[name].copy() for name in tick.EVENT_FIELDS},
            "alive": agents["alive"] != 0,
            "died": events["died"] != 0,
        }

    def render(self, world: int = 0) -> np.ndarray:
        return picture.draw(self.snapshot(world))

    def _action_space(self) -> spaces.Space:
        if not self.combat:
            return spaces.Discrete(len(MOVES))
        targets = [] if self.rules.auto_target else [self.rules.visible]
        return spaces.MultiDiscrete([len(MOVES), len(STYLES), *targets])

    def _rows(self, world: int) -> slice:
        if not 0 <= world < self.worlds:
            raise EnvError(f"world must be from 0 to {self.worlds - 1}, not {world}.")
        return slice(world * len(self.agents), (world + 1) * len(self.agents))

    def _state(self, world: int) -> Table:
        """One world's state as views of plain dtypes, which any checkpoint can store."""
        return {
            "life": self.life[self._rows(world)],
            "rules": self._fingerprint,
            "tiles": self._tiles[world][self._inside],
            "agents": self._agents[world].view(np.int32).reshape(len(self.agents), -1),
            "order": self._orders[world].view(np.int32),
            "counters": self._counters[world : world + 1].view(np.int64),
        }

    def _check(self, state: Table, own: Table) -> None:
        for key, array in own.items():
            given = state.get(key)
            fits = isinstance(given, np.ndarray) and given.shape == array.shape
            if not fits or state[key].dtype != array.dtype:
                raise EnvError(
                    f"This state is from another kind of world: its '{key}' is not "
                    f"{array.dtype} {list(array.shape)}. Use the settings that it was saved with."
                )
        if state["rules"].tobytes() != self._fingerprint.tobytes():
            raise EnvError(
                "This state is from a world with other rules or teams. "
                "Use the settings that it was saved with."
            )
        # Compiled code checks no index. Seen as unsigned, negative values are too large as well.
        limits = {"tiles": LAVA, "agents": self._agent_limits, "order": len(self.agents) - 1}
        for key, limit in limits.items():
            if (state[key].view(f"u{state[key].itemsize}") > limit).any():
                raise EnvError(f"This state is damaged: its '{key}' holds a value out of range.")

    def _forget_last_tick(self, world: int) -> None:
        self._events[world] = (0, tick.NOBODY, 0, tick.NOBODY, tick.NOBODY, 0, 0)

    def _observe(self, first_world: int, stop_world: int) -> None:
        obs = self.obs[0]
        observe.observe(
            self._rule_record,
            int(first_world),
            int(stop_world),
            self._tiles,
            self._agents,
            self._orders,
            self.team,
            self._scratch,
            self._seen,
            (obs["tiles"], obs["crowd"], obs["own"], obs["others"]),
            self.masks[0],
            self.alive,
            self.acts,
        )
        self._started = True


def _agent_limits(rules: Rules) -> np.ndarray:
    """The largest value of each of `tick.AGENT_FIELDS`."""
    stores = (rules.max_health, rules.max_food, rules.max_water)
    corner = (side - 1 for side in rules.shape)
    return np.array([2**31 - 1, *stores, *corner, rules.max_health, rules.freeze, 1], np.uint32)


def _team_sizes(agents: int, populations: int, given: Sequence[int] | None) -> list[int]:
    if given is not None:
        if np.ndim(given) != 1 or not len(given):
            raise UsageError(f"team_sizes must be a list of slot counts, not {given!r}.")
        return [_COUNT.read("each of team_sizes", size) for size in given]
    agents, populations = _COUNT.read("agents", agents), _COUNT.read("populations", populations)
    if populations > agents:
        raise UsageError(
            f"populations must be from 1 to agents ({agents}), not {populations}: "
            "each needs a slot. Lower populations or raise agents."
        )
    return [agents // populations + (team < agents % populations) for team in range(populations)]
