"""Turn a config's `env` into batches of worlds, the same in every process."""

import contextlib
import functools
import inspect
import re
from typing import Any

from forge.config import Config
from forge.envs.adapter import Adapter
from forge.envs.base import Env
from forge.envs.games import Game, game_for
from forge.envs.resolve import Maker, naming_missing_packages, resolve
from forge.envs.roster import Roster, discover
from forge.envs.stack import Stack
from forge.errors import EnvError, UsageError, suggest

_BUILT_IN_FIELDS = ("agents", "combat", "random_cap")


class EnvSource:
    """Made once, in the driver, which tries the environment out. Workers get a pickled copy."""

    def __init__(self, config: Config) -> None:
        self._kwargs = dict(config.env_kwargs)
        self._maker = _survival(config) if config.built_in else resolve(config.env)
        self.name = self._maker.name
        """Short text for messages and folder names."""
        self._roster: Roster | None = None
        self._parameters = _parameters(self._maker.target)
        self._draws = "render_mode" in self._parameters
        self._takes_worlds = config.built_in or "worlds" in self._parameters
        if self._takes_worlds and "worlds" in self._kwargs:
            raise UsageError("env_kwargs cannot set 'worlds'. Set the number with --envs.")
        if config.built_in:
            return
        for name in _BUILT_IN_FIELDS:
            if getattr(config, name) != Config.fields[name].default:
                raise UsageError(
                    f"{name} is a setting of the built-in world, not of '{self.name}'. "
                    "Pass that environment's own settings in env_kwargs."
                )
        with contextlib.closing(self._build(1)) as trial:
            if not isinstance(trial, Env):
                self._roster = discover(_game(trial), config.slots)
                modes = getattr(trial, "metadata", {}).get("render_modes")
                self._draws = "rgb_array" in modes if modes else self._draws

    def make(self, worlds: int, render: bool = False) -> Env:
        """New worlds, yet to be reset. With `render`, they draw pictures if they can."""
        if self._roster:
            return Adapter([_game(self._build(1, render)) for _ in range(worlds)], self._roster)
        if self._takes_worlds or worlds == 1:
            return self._build(worlds, render)
        return Stack([self._build(1, render) for _ in range(worlds)])

    def _build(self, worlds: int, render: bool = False) -> Any:
        kwargs = self._kwargs | ({"worlds": worlds} if self._takes_worlds else {})
        if render and self._draws:
            try:
                return self._checked(
                    self._maker.make(**kwargs | {"render_mode": "rgb_array"}), worlds
                )
            except TypeError as error:
                if "render_mode" not in str(error):
                    raise
        return self._checked(self._call(kwargs), worlds)

    def _call(self, kwargs: dict[str, Any]) -> Any:
        library = self._maker.from_library
        try:
            with naming_missing_packages(self.name) if library else contextlib.nullcontext():
                return self._maker.make(**kwargs)
        except UsageError:
            raise
        except Exception as error:
            text = str(error) if isinstance(error, TypeError) else ""
            unknown = re.search(r"unexpected keyword argument '(.+?)'", text)
            if unknown and unknown[1] in self._kwargs:
                hint = suggest(unknown[1], self._parameters)
                raise UsageError(
                    f"'{self.name}' takes no keyword '{unknown[1]}'.{hint} Correct env_kwargs."
                ) from None
            missing = re.search(r"missing \d+ required .*?: '(\w+)'", text)
            if missing and missing[1] in self._parameters and missing[1] not in kwargs:
                raise UsageError(f"'{self.name}' needs '{missing[1]}' in env_kwargs.") from None
            if library and self._kwargs:
                raise UsageError(
                    f"'{self.name}' refused env_kwargs {self._kwargs}: {error!r}"
                ) from None
            raise

    def _checked(self, env: Any, worlds: int) -> Any:
        if not isinstance(env, Env):
            _game(env)
        elif not hasattr(env, "slots"):
            raise EnvError(f"{type(env).__name__} must call super().__init__(teams, worlds).")
        elif env.worlds != worlds:
            raise EnvError(
                f"'{self.name}' made {env.worlds} worlds where {worlds} were wanted. "
                "Take a keyword `worlds`, and pass it to Env.__init__."
            )
        return env


def _game(env: Any) -> Game:
    if game := game_for(env):
        return game
    raise UsageError(
        f"env gave a {type(env).__module__}.{type(env).__name__}. It must give a gymnasium.Env, "
        "a pettingzoo.ParallelEnv, a pettingzoo.AECEnv or a forge.Env."
    )


def _parameters(target: Any) -> list[str]:
    try:
        return list(inspect.signature(target).parameters)
    except (TypeError, ValueError):
        return []


def _survival(config: Config) -> Maker:
    # Imported here, because numba is slow to load and other environments do without it.
    from forge.envs.survival import Survival

    fields = {name: getattr(config, name) for name in _BUILT_IN_FIELDS}
    fields["populations"] = config.populations or 8
    for name in fields.keys() & config.env_kwargs.keys():
        raise UsageError(f"Set {name} as a config field or a flag, not in env_kwargs.")
    return Maker("survival", functools.partial(Survival, **fields), Survival)
