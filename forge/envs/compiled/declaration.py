"""What a world has declared, joined with its `Env`'s arrays into the fields of `w`."""

import inspect
import keyword
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from forge.envs.base import EPISODE, Env, fix_paid_sides
from forge.envs.compiled import complaints, episodes, methods
from forge.envs.compiled.fields import Field, Fields, Role
from forge.envs.compiled.functions import Functions, plain_function
from forge.envs.sizes import refuse_oversized_worlds
from forge.errors import EnvError
from forge.spaces import Table

_SUPPLIED = {"agents", "team", "ticks", "alive", "life", "births", "generator", "global_state"}
_SUPPLIED |= {"action", "reward", "info", "obs", "mask", *methods.METHODS}
_SUPPLIED -= {"pay_side"}  # it gives way to a world's own array, as `side` does


class Declaration:
    """A world's rules and arrays, checked as `World.declare` hands them over."""

    def __init__(self, env: Env) -> None:
        self.name, self._worlds, self._agents = type(env).__name__, env.worlds, len(env.agents)
        parameters = list(inspect.signature(type(env).__init__).parameters.values())[1:]
        named = (one.name for one in parameters if one.kind is not one.VAR_KEYWORD)
        self._keywords = [name for name in named if name != "worlds"]
        self.functions: dict[str, Any] = {"survey": episodes.no_survey}
        self.time_limit = 0
        self.infos: list[str] = []
        self.episode_infos: list[str] = []
        self.told = np.zeros((env.worlds, 0), np.float32)
        """The `episode_infos` of the episodes that a step has ended, [worlds, infos]."""
        self._side = fix_paid_sides(env)[: self._agents].copy()
        """The rules keep the world's own sides, whatever the config declares afterwards."""
        self.actions = {group: env.new_actions()[group] for group in env.groups}
        """A step copies its actions here, so that no address ever changes."""
        self.state = self.final_state = np.zeros((env.worlds, 0), np.float32)
        """The global state, [worlds, size]."""
        self.arrays: dict[str, Field] = {}
        self._initial: dict[str, np.ndarray | int] = {}
        self._obs_keys = {group: list(env.obs[group]) for group in env.groups}
        own = {"generator": np.uint64(0), "births": 0, "ticks": 0, "forge_ended": False}
        for name, value in (own | {"alive": [False] * self._agents}).items():
            self._allocate(name, np.asarray(value), "state")

    @property
    def bytes(self) -> int:
        """What one world's state and scratch take."""
        return sum(self.arrays[name].of(0).nbytes for name in self._initial)

    def uses(self, name: str) -> bool:
        """Whether the rules use Forge's `w.NAME`, and not one that the world has declared."""
        return name not in self.arrays and name in Functions(*self.rules()).names

    def add_episode_infos(self, names: list[str]) -> list[str]:
        """Make `w.episode` a record with a number for each. Gives their names in `Env.infos`."""
        added = [EPISODE + name for name in names]
        if added and not self.episode_infos and "episode" in self.arrays:
            raise self._taken("episode")
        if added:
            self.episode_infos = list(dict.fromkeys([*self.episode_infos, *added]))
            fields = [_attribute(name.removeprefix(EPISODE)) for name in self.episode_infos]
            if twice := [name for name in fields if fields.count(name) > 1]:
                raise EnvError(f"{self.name} declares 'episode.{twice[0]}' twice. Rename one.")
            self._allocate("episode", np.zeros((), [(one, np.float32) for one in fields]), "state")
            self.told = np.zeros((self._worlds, len(fields)), np.float32)
        return added

    def add_function(self, name: str, function: Any) -> None:
        function = plain_function(function)
        if not (_takes(function, 1) or (name == "observe" and _takes(function, 2))):
            form = f"{name}(w)" + (" or observe(w, agent)" if name == "observe" else "")
            raise EnvError(
                f"{self.name}'s {name} must be a plain function {form}, not {function!r}. "
                "Rules have no `self`: declare what they need as constants."
            )
        complaints.refuse_results(f"{self.name}'s {name}", function)
        self.functions[name] = function

    def add_array(self, name: str, value: Any, role: Role) -> np.ndarray:
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise EnvError(f"{self.name} declares '{name}', which cannot follow `w.`. Rename it.")
        if name in _SUPPLIED or name == "view":  # numba allows `.view` on arrays alone
            raise self._taken(name)
        if name == "episode" and self.episode_infos:
            raise self._taken(name)
        try:
            array = np.asarray(value, order="C")
            array = array.astype(_compilable(array.dtype), copy=False)
        except (TypeError, ValueError):
            raise EnvError(
                f"{self.name} declares '{name}' as {value!r}. Compiled rules take numbers, "
                "booleans, and arrays of those or of records."
            ) from None
        return self._allocate(name, array, role)

    def start_over(self) -> None:
        """Give the state and the scratch of all worlds their declared values."""
        for name, value in self._initial.items():
            self.arrays[name].array[:] = value

    def rules(self) -> episodes.Rules:
        if missing := [name for name in episodes.Rules._fields if name not in self.functions]:
            raise EnvError(f"{self.name} must call self.declare({missing[0]}=...) in __init__.")
        rules = episodes.Rules(**self.functions)
        complaints.refuse_other_generators(self.name, Functions(*rules))
        return rules if _takes(rules.observe, 2) else episodes.observing_in_survey(rules)

    def fields(self, env: Env) -> Fields:
        """All attributes of `w`. Those that start with `forge_` are for Forge's own functions."""
        constants = {
            "agents": self._agents,
            "team": env.team[: self._agents],
            "forge_side": self._side,
            "forge_time_limit": self.time_limit,
            "forge_persistent": bool(env.persistent),
        }
        outcomes: Fields = {
            "reward": self._rows(env.reward),
            "info": {_attribute(name): self._rows(env.infos[name]) for name in self.infos},
            "forge_terminated": self._rows(env.terminated),
        }
        told = {"forge_told": Field(self.told, "state")}
        side_reward = {"forge_side_reward": self._rows(env.side_reward)}
        outcomes |= told if self.episode_infos else {}
        outcomes |= side_reward if self.uses("pay_side") else {}
        outcomes |= {"shaping": self._rows(env.shaping_reward)} if self.uses("shaping") else {}
        figures = self.arrays["episode"].array if self.episode_infos else self.told
        truncated = {"forge_truncated": self._rows(env.truncated)}
        masks = {group: {"mask": env.masks[group]} for group in env.groups}
        mask_fields = {str(group): self._rows(env.masks[group]) for group in env.groups}
        action = self.actions[0].get("action", np.zeros(env.slots))
        return {
            "side": Field(self._side, "constant"),  # a world may have its own, such as a length
            **self.arrays,
            **{name: Field(np.array(value), "constant") for name, value in constants.items()},
            **outcomes,
            **truncated,
            **told,
            **side_reward,
            "forge_episode": Field(figures.view(np.float32).reshape(self.told.shape), "state"),
            **self._shown(env, env.obs, self.state),
            "mask": self._by_team(env, masks, "mask", "shown"),
            "action": self._by_team(env, self.actions, "action", "state"),
            "life": self._rows(env.life),
            "forge_alive": self._rows(env.alive),
            "forge_acts": self._rows(env.acts),
            # [agents, branches] for any one space, so that rules for several compile once.
            "forge_action": self._rows(action.reshape(env.slots, -1)),
            "forge_final": self._shown(env, env.final_obs, self.final_state),
            "forge_final_state": Field(self.final_state, "scratch"),
            # These are blanked at each tick. Without a time limit, `truncated` is a subclass's.
            "forge_outcomes": outcomes | (truncated if self.time_limit else {}),
            "forge_masks": {} if "forge_keeps_masks" in self.arrays else mask_fields,
        }

    def _taken(self, name: str) -> EnvError:
        return EnvError(f"{self.name} declares '{name}', but that name is taken. Rename it.")

    def _shown(self, env: Env, tables: list[Table], state: np.ndarray) -> Fields:
        """`w.obs` and `w.global_state`. `forge_shown` has each of their arrays once."""
        obs = {
            group: {key: tables[group].get(key, env.obs[group][key]) for key in keys}
            for group, keys in self._obs_keys.items()
        }
        arrays = [array for table in obs.values() for array in table.values()]
        each = [Field(state, "shown"), *map(self._rows, arrays)]
        return {
            "obs": self._by_team(env, obs, "obs", "shown"),
            "global_state": Field(state, "shown"),
            "forge_shown": {str(number): field for number, field in enumerate(each)},
        }

    def _by_team(
        self, env: Env, tables: Mapping[int, Table], root: str, role: Role
    ) -> Field | Fields:
        """A level for the team where spaces differ, and one for the key where a space has parts."""

        def by_key(table: Table) -> Field | Fields:
            if list(table) == [root]:
                return self._rows(table[root], role)
            return {_attribute(key): self._rows(array, role) for key, array in table.items()}

        if len(env.groups) == 1:
            return by_key(tables[0])
        pairs = zip(env.teams, env.group_of_team, strict=True)
        return {_attribute(team.name): by_key(tables[group]) for team, group in pairs}

    def _rows(self, array: np.ndarray, role: Role = "state") -> Field:
        """An array of the `Env`, [slots, ...], as a field of [worlds, agents, ...]."""
        fits = isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable
        if not fits or array.shape[:1] != (self._worlds * self._agents,):
            raise EnvError(f"{self.name} replaced one of its arrays. Write into them in place.")
        return Field(array.reshape(self._worlds, self._agents, *array.shape[1:]), role)

    def _allocate(self, name: str, value: np.ndarray, role: Role) -> np.ndarray:
        self._initial.pop(name, None)
        if role == "constant":
            array = value.copy()
        else:
            size = self.bytes + value.nbytes
            refuse_oversized_worlds(self.name, self._worlds, size, self._keywords)
            # Zeros take no memory until the reset, so a run can measure a world and refuse it.
            array, self._initial[name] = np.zeros((self._worlds, *value.shape), value.dtype), 0
            if value.reshape(-1).view(np.uint8).any():
                array[:] = self._initial[name] = value.copy()
        self.arrays[name] = Field(array, role)
        return array


def _attribute(key: str) -> str:
    """A key as a name after `w.`: "death/lava" is `death_lava`, and a Tuple's "0" is `part_0`."""
    name = re.sub(r"\W", "_", key)
    return name if name[:1].isalpha() and not keyword.iskeyword(name) else f"part_{name}"


def _compilable(dtype: np.dtype) -> np.dtype:
    """The dtype as compiled code needs it. Records are aligned, or a GPU would read bytes."""
    if dtype.names:
        return np.dtype([(name, _compilable(dtype[name])) for name in dtype.names], align=True)
    if dtype.subdtype:
        return np.dtype((_compilable(dtype.base), dtype.shape))
    if dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        raise TypeError
    return dtype.newbyteorder("=")


def _takes(function: Any, count: int) -> bool:
    """Whether it is a plain function that can be called with `count` arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return isinstance(function, FunctionType)
