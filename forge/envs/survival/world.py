"""The survival world: its arrays, its maps, its saved form. The rules are in `tick.py`."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.config import Setting
from forge.envs.base import Team, own_scene
from forge.envs.compiled.world import World, check_shapes
from forge.envs.scenes.painter import paint
from forge.envs.scenes.scene import Scene
from forge.envs.survival import observe, picture, terrain, tick
from forge.envs.survival.preset import PRESET
from forge.envs.survival.rules import CHANGEABLE, Rules, as_constants, changed_rules, read_rules
from forge.errors import EnvError, UsageError
from forge.spaces import Table
from forge.survival_layout import LAVA, MOVES, STONE, STYLES

_COUNT = Setting(int, 1, "", low=1)
_FLAG = Setting(bool, False, "")
_COUNTERS = ("generator", "births", "cap")
_CHANGED = "changed/"


class Survival(World):
    """The survival world, as a batch of maps that never reset.

    `team_sizes` gives each team's slots, in place of `agents` and `populations`. With `random_cap`,
    each world draws at reset how many agents it holds at once. Other keywords are fields of
    `Rules`. Construction compiles nothing and draws no map.

    Agents are born on a ring of grass inside the lava, and a tile holds any number of them.
    Distances are Chebyshev distances. A tick has these phases:

    - Attacks land together, from the places that the agents saw. A hit also takes as much food and
      water as its damage. Allies can be hit.
    - Agents move, unless they are blocked or frozen.
    - They eat and drink. A forest feeds one agent, hungry or not, and becomes scrub.
    - They heal, and then grow hungry and thirsty.
    - Deaths, regrowth and births follow.

    A seeded draw settles each contest, so no slot, age or team is favoured. A death sets one of the
    infos `death/starved`, `death/thirst`, `death/lava` and `death/killed`. The mask rules out moves
    into water or stone, and targets in empty rows. Lava is legal.
    """

    persistent = True
    preset = PRESET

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
        self.rules = self._first_rules = read_rules(rules)
        self._declared: Table = {}
        self.combat = _FLAG.read("combat", combat)
        self.random_cap = _FLAG.read("random_cap", random_cap)
        sizes = _team_sizes(agents, populations, team_sizes)
        seen = spaces.Dict({**observe.observation_space(self.rules), **self.more_observations()})
        acts = self._action_space()
        teams = [
            Team(str(team), seen, acts, [f"{team}_{member}" for member in range(size)])
            for team, size in enumerate(sizes)
        ]
        super().__init__(teams, worlds)

        slots, margin = sum(sizes), self.rules.radius
        padded = tuple(side + 2 * margin for side in self.rules.shape)
        made = self.declare(
            reset=tick.reset,
            tick=tick.tick,
            survey=observe.survey,
            observe=observe.observe,
            constants={
                **as_constants(self.rules),
                "birthplaces": terrain.birthplaces(self.rules),
                "forge_keeps_masks": True,  # a subclass may have ruled a choice out for good
            },
            state={
                "tiles": np.full(padded, STONE, np.uint8),
                "bodies": np.zeros(slots, tick.BODY),
                "order": np.arange(slots, dtype=np.uint32),
                "cap": 0,
            },
            scratch={
                **observe.scratch(self.rules, slots),
                "events": np.array([tick.NO_EVENT] * slots, tick.EVENT),
                "marks": np.zeros((slots, 2), np.int64),
                "visits": np.zeros(self.rules.shape, np.uint32),
            },
            infos=[f"death/{cause}" for cause in tick.CAUSES],
        )
        self._tiles, self._bodies, self._events = made["tiles"], made["bodies"], made["events"]
        self._visits = made["visits"]
        self._inside = (slice(margin, -margin),) * 2
        self._is_variant = False

        # The hash of this text is part of a saved state's format.
        identity = f"({self.rules}, {self.rules.map}, {self.combat}, {sizes})".encode()
        self._fingerprint = np.frombuffer(hashlib.sha256(identity).digest()[:16], np.uint8)
        self._agent_limits = _agent_limits(self.rules)

    @property
    def visits(self) -> np.ndarray:
        """Agent-steps that ended on each tile since the reset. Not part of the state."""
        return self._visits

    @visits.setter
    def visits(self, counts: np.ndarray) -> None:
        self._visits[:] = counts

    def more_observations(self) -> dict[str, spaces.Space]:
        """A variant's further keys. The default policy reads `extra_tiles` and `extra_own`."""
        return {}

    def declare(self, **parts: Any) -> dict[str, np.ndarray]:
        self._is_variant = True
        made = super().declare(**parts)
        self._declared |= made
        return made

    def set_rules(self, **changes: Any) -> None:
        """Change some rules in all worlds, from the next tick on. Lives and maps go on.

        Rules that shape the map or the spaces are refused.
        """
        self.rules = changed_rules(self.rules, changes)
        numbers = as_constants(self.rules)
        for name in changes:
            self._declared[name][...] = numbers[name]

    def set_up(self, w: Any, rng: np.random.Generator) -> None:
        w.tiles[self._inside] = terrain.make_map(self.rules, rng)
        w.generator = rng.integers(2**64, dtype=np.uint64)
        w.cap = rng.integers(1, w.agents + 1) if self.random_cap else w.agents

    def get_state(self, world: int) -> Table:
        """Copies of `tiles`, `agents` [agents, 9], `life`, `order`, `counters` and `rules`.

        A variant's state also has `ticks`, and the arrays that it declared. A rule that
        `set_rules` has changed is there as `changed/NAME`.
        """
        state = super().get_state(world)
        columns = state.pop("bodies").view(np.int32), state.pop("alive")[:, None]
        state["agents"] = np.concatenate(columns, axis=1)
        state["counters"] = np.concatenate([state.pop(key).view(np.int64) for key in _COUNTERS])
        state["tiles"] = state["tiles"][self._inside].copy()
        state["order"] = state["order"].view(np.int32)
        state["rules"] = self._fingerprint.copy()
        if not self._is_variant:
            del state["ticks"]
        if self.rules is self._first_rules:
            return state
        for name in CHANGEABLE:
            if (value := getattr(self.rules, name)) != getattr(self._first_rules, name):
                state[_CHANGED + name] = np.array([value or 0], np.float64)
        return state

    def set_state(self, world: int, state: Table) -> None:
        """Restore what `get_state` gave. Its changed rules then hold for all worlds."""
        own = Survival.get_state(self, world)
        self._check(state, {key: own[key] for key in own if not key.startswith(_CHANGED)})
        self._follow_rules(state, own)
        tiles, agents, counters = self._tiles[world].copy(), state["agents"], state["counters"]
        tiles[self._inside] = state["tiles"]
        own_form = {
            "tiles": tiles,
            "bodies": agents[:, :-1].copy().view(np.uint8),
            "alive": agents[:, -1] != 0,
            "order": state["order"].view(np.uint32),
            "generator": counters[:1].view(np.uint64),
            "births": counters[1:2],
            "cap": counters[2:],
            "ticks": state["ticks"] if self._is_variant else np.zeros(1, np.int64),
        }
        self._events[world] = tick.NO_EVENT
        rest = {key: state[key] for key in state if not key.startswith(_CHANGED)}
        del rest["agents"], rest["counters"], rest["rules"]
        super().set_state(world, rest | own_form)

    def snapshot(self, world: int = 0) -> Table:
        """Copies of what can be seen: `tiles` [height, width], and the rest [agents].

        The attack and `died` keys tell of the last tick, and so of the life that held the slot
        before it. Only attacks that landed count. Targets and places are -1 where there is none.
        """
        alive = np.array(self.inspect(world).alive)
        rows = slice(world * len(self.agents), (world + 1) * len(self.agents))
        bodies, events = self._bodies[world], self._events[world]
        return {
            "tiles": self._tiles[world][self._inside].copy(),
            "life": self.life[rows].copy(),
            "team": self.team[rows].copy(),
            **{name: bodies[name].copy() for name in tick.BODY_FIELDS},
            "alive": alive,
            **{name: events[name].copy() for name in tick.EVENT_FIELDS},
            "died": events["died"] != 0,
        }

    def scene(self, world: int = 0) -> Scene:
        return picture.scene_of(self, world)

    def render(self, world: int = 0) -> np.ndarray:
        scene = own_scene(self, world) or picture.scene_of(self, world)
        return paint(scene.settle(self.team[: len(self.agents)]), picture.PIXELS)

    def action_names(self, slot: int) -> Any:
        return picture.action_names(self)

    def _action_space(self) -> spaces.Space:
        if not self.combat:
            return spaces.Discrete(len(MOVES))
        targets = [] if self.rules.auto_target else [self.rules.visible]
        return spaces.MultiDiscrete([len(MOVES), len(STYLES), *targets])

    def _follow_rules(self, state: Table, own: Table) -> None:
        """Take the changed rules of `state`, and undo those that only `own` has."""
        changes = {}
        for key in (key for key in own | state if key.startswith(_CHANGED)):
            name = key.removeprefix(_CHANGED)
            value = state[key].item() if key in state else getattr(self._first_rules, name)
            changes[name] = (value or None) if name == "births_per_tick" else value
        if changes:
            Survival.set_rules(self, **changes)

    def _check(self, state: Table, own: Table) -> None:
        check_shapes(state, own)
        if state["rules"].tobytes() != self._fingerprint.tobytes():
            raise EnvError(
                "This state is from a world with other rules or teams. "
                "Use the settings that it was saved with."
            )
        # These rules run unchecked. Seen as unsigned, negative values are too large as well.
        limits = {"tiles": LAVA, "agents": self._agent_limits, "order": len(self.agents) - 1}
        for key, limit in limits.items():
            if (state[key].view(f"u{state[key].itemsize}") > limit).any():
                raise EnvError(f"This state is damaged: its '{key}' holds a value out of range.")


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
