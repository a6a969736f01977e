"""What a world has declared, joined with its `Env`'s arrays into the fields of `w`."""

import inspect
import keyword
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from forge.envs.base import Env
from forge.envs.compiled import complaints, episodes, methods
from forge.envs.compiled.fields import Field, Fields, Role
from forge.envs.compiled.functions import Functions, plain_function
from forge.envs.sizes import refuse_oversized_worlds
from forge.errors import EnvError
from forge.spaces import Table

_SUPPLIED = {"agents", "team", "ticks", "alive", "life", "births", "generator", "global_state"}
_SUPPLIED |= {"action", "reward", "info", "obs", "mask", *methods.METHODS}
_ARGUMENTS = {"reset": (1,), "tick": (1,), "survey": (1,), "observe": (1, 2)}


class Declaration:
    def __init__(self, env: Env) -> None:
        self.name, self._worlds, self._agents = type(env).__name__, env.worlds, len(env.agents)
        parameters = list(inspect.signature(type(env).__init__).parameters.values())[1:]
        named = (one.name for one in parameters if one.kind is not one.VAR_KEYWORD)
        self._keywords = [name for name in named if name != "worlds"]
        self.functions: dict[str, Any] = {}
        self.time_limit = 0
        self.infos: list[str] = []
        self.actions = {group: env.new_actions()[group] for group in env.groups}
        """A step copies its actions here, so that no address ever changes."""
        self.state = self.final_state = np.zeros((env.worlds, 0), np.float32)
        self.saved: list[str] = []
        """The arrays that make a world's state, with `life`."""
        self.arrays: dict[str, Field] = {}
        self._initial: dict[str, np.ndarray] = {}
        self._keys = {group: list(env.obs[group]) for group in env.groups}
        alive = np.zeros(self._agents, bool)
        for name, value in {"generator": np.uint64(0), "births": 0, "ticks": 0}.items():
            self._allocate(name, np.asarray(value), "state")
        self._allocate("alive", alive, "state")
        self._allocate("forge_ended", np.asarray(False), "state")

    @property
    def bytes(self) -> int:
        """What one world's state and scratch take."""
        return sum(field.stride for field in self.arrays.values())

    def add_function(self, name: str, function: Any) -> None:
        function = plain_function(function)
        if not isinstance(function, FunctionType) or not any(
            _takes(function, count) for count in _ARGUMENTS[name]
        ):
            form = f"{name}(w)" + (" or observe(w, agent)" if name == "observe" else "")
            raise EnvError(
                f"{self.name}'s {name} must be a plain function {form}, not {function!r}. "
                "Rules have no `self`: declare what they need as constants."
            )
        complaints.refuse_results(f"{self.name}'s {name}", function)
        self.functions[name] = function

    def add_array(self, name: str, value: Any, kind: str) -> np.ndarray:
        """`kind` is the keyword of `declare` that gave it."""
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise EnvError(f"{self.name} declares '{name}', which cannot follow `w.`. Rename it.")
        if name in _SUPPLIED or name == "view":  # numba allows `.view` on arrays alone
            raise EnvError(f"{self.name} declares '{name}', but that name is taken. Rename it.")
        try:
            array = np.asarray(value, order="C")
            array = array.astype(_compilable(array.dtype), copy=False)
        except (TypeError, ValueError):
            raise EnvError(
                f"{self.name} declares '{name}' as {value!r}. Compiled rules take numbers, "
                "booleans, and arrays of those or of records."
            ) from None
        return self._allocate(name, array, kind)

    def add_global_state(self, size: int) -> None:
        self.state = np.zeros((self._worlds, size), np.float32)
        self.final_state = self.state.copy()

    def start_over(self) -> None:
        for name, value in self._initial.items():
            self.arrays[name].array[:] = value

    def rules(self) -> episodes.Rules:
        given = {"survey": episodes.no_survey} | self.functions
        if missing := [name for name in episodes.Rules._fields if name not in given]:
            raise EnvError(f"{self.name} must call self.declare({missing[0]}=...) in __init__.")
        if not _takes(given["observe"], 2):
            both = _one_then_other(given["survey"], given["observe"])
            given |= {"survey": both, "observe": episodes.no_observer}
        rules = episodes.Rules(**given)
        complaints.refuse_other_generators(self.name, Functions(*rules))
        return rules

    def may_end(self, env: Env) -> bool:
        """Whether an episode can ever be over."""
        ends_itself = "end" in Functions(self.rules().tick).names
        return not env.persistent or self.time_limit > 0 or ends_itself

    def fields(self, env: Env) -> tuple[Fields, Fields]:
        """Those of `w`, and those for an episode's last look, which goes to `final_obs`."""
        infos = {name: env.infos[name] for name in self.infos}
        outcomes = [env.reward, env.terminated, *infos.values()]
        # Without a time limit, `truncated` is left to a subclass.
        outcomes += [env.truncated] if self.time_limit else []
        action = self.actions[0].get("action", np.zeros(env.slots))
        per_agent: Table = {
            "reward": env.reward,
            "life": env.life,
            "forge_terminated": env.terminated,
            "forge_truncated": env.truncated,
            "forge_alive": env.alive,
            "forge_acts": env.acts,
        }
        constants = {
            "agents": self._agents,
            "team": env.team[: self._agents],
            "forge_time_limit": self.time_limit,
            "forge_persistent": bool(env.persistent),
        }
        common: Fields = {
            **self.arrays,
            **{name: _constant(np.array(value)) for name, value in constants.items()},
            **{name: self._rows(array, "state") for name, array in per_agent.items()},
            "info": {_attribute(name): self._rows(array, "state") for name, array in infos.items()},
            "action": self._by_team(env, self.actions, "action", "state"),
            # [agents, branches] for any one space, so that rules for several compile once.
            "forge_action": self._rows(action, "state", (action[0].size,)),
            "forge_outcomes": tuple(map(self._bytes, outcomes)),
            "forge_final_state": self._block(self.final_state, "output"),
        }
        now = self._sights(env, env.obs, self.state)
        return common | now, common | self._sights(env, env.final_obs, self.final_state)

    def _sights(self, env: Env, tables: list[Table], state: np.ndarray) -> Fields:
        obs = {
            group: {key: tables[group].get(key, env.obs[group][key]) for key in keys}
            for group, keys in self._keys.items()
        }
        masks = {group: {"mask": env.masks[group]} for group in obs}
        blank = [state, *(array for table in obs.values() for array in table.values())]
        legal: list[np.ndarray] = [table["mask"] for table in masks.values()]
        if "forge_keeps_masks" in self.arrays:
            legal = [np.zeros(0, bool)]
        return {
            "obs": self._by_team(env, obs, "obs", "sight"),
            "mask": self._by_team(env, masks, "mask", "sight"),
            "global_state": self._block(state, "sight"),
            "forge_sights": tuple(map(self._bytes, blank)),
            "forge_masks": tuple(map(self._bytes, legal)),
        }

    def _by_team(
        self, env: Env, tables: Mapping[int, Table], root: str, role: Role
    ) -> Field | Fields:
        """A level for the team where spaces differ, and one for the key where a space has parts."""

        def by_key(table: Table) -> Field | Fields:
            if list(table) == [root]:
                return self._rows(table[root], role)
            return {_attribute(key): self._rows(array, role) for key, array in table.items()}

        if len(self._keys) == 1:
            return by_key(tables[0])
        pairs = zip(env.teams, env.group_of_team, strict=True)
        return {_attribute(team.name): by_key(tables[group]) for team, group in pairs}

    def _rows(self, array: np.ndarray, role: Role, shape: tuple[int, ...] | None = None) -> Field:
        fits = isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable
        if not fits or array.shape[:1] != (self._worlds * self._agents,):
            raise EnvError(f"{self.name} replaced one of its arrays. Write into them in place.")
        return Field(array, (self._agents, *(shape or array.shape[1:])), role, array.dtype)

    def _block(self, array: np.ndarray, role: Role) -> Field:
        return Field(array, array.shape[1:], role, array.dtype)

    def _bytes(self, array: np.ndarray) -> Field:
        return Field(array, (array.nbytes // self._worlds,), "output", np.dtype(np.uint8))

    def _allocate(self, name: str, value: np.ndarray, kind: str) -> np.ndarray:
        self.saved = [one for one in self.saved if one != name]
        self._initial.pop(name, None)
        if kind == "constants":
            self.arrays[name] = _constant(own := value.copy())
            return own
        refuse_oversized_worlds(self.name, self._worlds, self.bytes + value.nbytes, self._keywords)
        array = np.zeros((self._worlds, *value.shape), value.dtype)
        # Zeros take no memory until the reset, so a run can measure a world and still refuse it.
        self._initial[name] = np.zeros((), value.dtype)
        if value.reshape(-1).view(np.uint8).any():
            array[:] = self._initial[name] = value.copy()
        role: Role = "state" if kind == "state" else "output"
        self.arrays[name] = Field(array, value.shape, role, value.dtype)
        self.saved += [name] if kind == "state" and not name.startswith("forge_") else []
        return array


def env_arrays(env: Env) -> list[np.ndarray]:
    """All that a step writes. A subclass may have replaced any of them since the last."""
    arrays = [env.reward, env.terminated, env.truncated, env.alive, env.acts, env.life]
    for group in env.groups:
        arrays += (env.masks[group], *env.obs[group].values(), *env.final_obs[group].values())
    return [*arrays, *env.infos.values()]


def _constant(value: np.ndarray) -> Field:
    return Field(value, value.shape, "constant", value.dtype)


def _attribute(key: str) -> str:
    """ "death/lava" is `death_lava`, and a Tuple's "0" is `part_0`."""
    name = re.sub(r"\W", "_", key)
    return name if name[:1].isalpha() and not keyword.iskeyword(name) else f"part_{name}"


def _compilable(dtype: np.dtype) -> np.dtype:
    """Records are aligned, since a GPU would read any others byte by byte."""
    if dtype.names:
        return np.dtype([(name, _compilable(dtype[name])) for name in dtype.names], align=True)
    if dtype.subdtype:
        return np.dtype((_compilable(dtype.base), dtype.shape))
    if dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        raise TypeError
    return dtype.newbyteorder("=")


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _one_then_other(first: episodes.Rule, second: episodes.Rule) -> episodes.Rule:
    def both(w: Any) -> None:
        first(w)
        second(w)

    return both
