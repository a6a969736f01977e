"""Calls an environment's constructor with what a config has for it, and reads what it brings."""

import contextlib
import dataclasses
import inspect
import logging
import traceback
from typing import Any

from forge.config import Config, derive, found, given_values, origins, preset_of
from forge.config.preset import Preset, named_world, preset_on
from forge.envs.base import Env
from forge.envs.game_files import lines_by_keyword
from forge.envs.resolve import maker_for, naming_missing_packages
from forge.errors import UsageError, suggest

_ONLY_FOR_WORLDS = ("agents", "combat", "random_cap")
"""The fields that mean nothing to Forge unless an environment takes them."""

log = logging.getLogger(__name__)


class Builder:
    """Makes one object of a config's `env`. `config` is that config with its class's preset.

    The constructor gets `env_kwargs`, and of its preset's `keywords` those that it takes and that
    were given or tuned. For the others its own defaults hold.
    """

    def __init__(self, config: Config) -> None:
        self._maker = maker_for(config.env)
        self.name = self._maker.name
        self.parameters = _parameters(self._maker.target)
        preset = preset_on(self._maker.target)
        # A subclass that takes any keyword passes those of its world on.
        offered = {"worlds", "team_sizes", *preset.keywords} if preset.keywords else set()
        if not config.use_preset:
            offered &= {*_ONLY_FOR_WORLDS}
            preset = Preset(keywords=tuple(sorted(offered)))
        config = derive(config, preset=preset)
        self.takes_any = any(one.kind is one.VAR_KEYWORD for one in self.parameters.values())
        self._taken = self.parameters.keys() | (offered if self.takes_any else set())
        self.takes_worlds = "worlds" in self._taken
        self._fields = _fields_for(config, [one for one in preset.keywords if one in self._taken])
        named = getattr(self._maker.make, "keywords", {}) if named_world(config.env) else {}
        if named.keys() & config.env_kwargs.keys():
            config = _without_named(config, named)
        self.files = lines_by_keyword(named, config)
        """By keyword, the lines of the files that a game's name stands for."""
        self._kwargs = self._fields | self.files | config.env_kwargs
        self.config = derive(config, self._fields, given=origins(config).given | {*self._fields})
        if self.takes_worlds and "worlds" in config.env_kwargs:
            raise UsageError("env_kwargs cannot set 'worlds'. Set the number with --envs.")

    def build(self, worlds: int = 1, **more: Any) -> Any:
        """A new object, which holds that many worlds if it `takes_worlds`."""
        kwargs = self._kwargs | more | ({"worlds": worlds} if self.takes_worlds else {})
        is_library = self._maker.from_library
        try:
            with naming_missing_packages(self.name) if is_library else contextlib.nullcontext():
                return self._maker.make(**kwargs)
        except UsageError:
            raise
        except MemoryError as error:
            culprits = ", ".join([*self._kwargs, "envs"])
            raise UsageError(
                f"'{self.name}' does not fit in memory: {error}. Lower one of: {culprits}."
            ) from None
        except Exception as error:
            if isinstance(error, TypeError):
                self._refuse_keywords(kwargs, error)
            if is_library and self._kwargs:
                raise UsageError(
                    f"'{self.name}' refused env_kwargs {self._kwargs}: {error!r}"
                ) from None
            raise

    def config_for(self, made: Any) -> Config:
        """`config` with the preset of an object that was built, and the values that it chose."""
        is_world = isinstance(made, Env) and self.config.use_preset
        preset = preset_on(made)
        chosen = _chosen_by(made, preset) if is_world else {}
        self._refuse_unheeded(chosen)
        if not is_world:
            return self.config
        keywords = {*preset.keywords} & self._taken - self.config.env_kwargs.keys()
        if not self._makes_teams(made):
            keywords.discard("populations")
        if "populations" in chosen.keys() - keywords and self.config.mapping != "spaces":
            chosen["populations"] = None
        tuned = {**preset.settings, **chosen}
        preset = dataclasses.replace(preset, settings=tuned, keywords=tuple(sorted(keywords)))
        return self._if_it_fits(derive(self.config, preset=preset), made, chosen)

    def _makes_teams(self, env: Env) -> bool:
        """Whether it has a team for each population. A subclass may have chosen its own."""
        is_obeyed = self._fields.get("populations") in (None, len(env.teams))
        return "team_sizes" in self._taken and (is_obeyed or "team_sizes" in self._kwargs)

    def _if_it_fits(self, config: Config, env: Env, chosen: dict[str, Any]) -> Config:
        """Fall back on the general policy and settings where the world's own do not suit."""
        preset, is_new = preset_of(config), origins(config).policy is None
        why = found(preset.misfit)(env, config) if preset.misfit else None
        if why and named_world(config.env):
            if is_new and config.trinity is None:
                raise UsageError(f"'{self.name}' cannot be played, because {why}.")
        elif why:
            if is_new:
                log.warning(f"'{self.name}' gets the general policy and settings, because {why}.")
            played = {name: one for name, one in chosen.items() if name in _ONLY_FOR_WORLDS}
            general = Preset(settings=played, keywords=preset.keywords, pictures=preset.pictures)
            return derive(config, preset=general)
        return config

    def _refuse_unheeded(self, chosen: dict[str, Any]) -> None:
        """Refuse a field that was given, if the environment neither got it nor plays by it."""
        given = given_values(self.config)
        for name in given.keys() & {*_ONLY_FOR_WORLDS} - self._kwargs.keys():
            if name in chosen and chosen[name] != given[name]:
                raise UsageError(
                    f"'{self.name}' plays with {name}={chosen[name]}, not {given[name]}. "
                    f"Leave {name} out, or have the class take that keyword."
                )
            if name not in chosen and given[name] != getattr(Config, name):
                raise UsageError(
                    f"{name} is a setting of the built-in world, not of '{self.name}'. "
                    "Pass that environment's own settings in env_kwargs."
                )

    def _refuse_keywords(self, kwargs: dict[str, Any], error: TypeError) -> None:
        """Name the keyword that a TypeError comes from, if it may come from one."""
        unnamed = [name for name in kwargs if name not in self.parameters]
        if unnamed and not self.takes_any and unnamed[0] in self._kwargs:
            hint = suggest(unnamed[0], self.parameters)
            raise UsageError(
                f"'{self.name}' takes no keyword '{unnamed[0]}'.{hint} Correct env_kwargs."
            ) from None
        for name, one in _parameters(self._maker.make).items():
            is_variadic = one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
            is_required = one.default is one.empty and not is_variadic
            if is_required and name in self.parameters.keys() - kwargs.keys():
                raise UsageError(f"'{self.name}' needs '{name}' in env_kwargs.") from None
        if unnamed and not self._maker.from_library:
            line = traceback.extract_tb(error.__traceback__)[-1]
            raise UsageError(
                f"'{self.name}' takes any keyword, so it got {', '.join(unnamed)}, and failed in "
                f"{line.filename}, line {line.lineno}: {error}. Correct env_kwargs, or have it "
                "name the keywords that it takes in place of **."
            ) from error


def _without_named(config: Config, named: dict[str, Any]) -> Config:
    """The config without the `env_kwargs` that its game's name decides, be they given or saved."""
    for key, value in config.env_kwargs.items():
        if named.get(key, value) != value:
            log.warning(f"The {key} in env_kwargs is ignored, since '{config.env}' names another.")
    left = {key: value for key, value in config.env_kwargs.items() if key not in named}
    return derive(config, {"env_kwargs": left})


def _fields_for(config: Config, names: list[str]) -> dict[str, Any]:
    """The values of those fields that were given, or that a preset or a property has changed."""
    given, values = given_values(config), {}
    for name in names:
        value, default = getattr(config, name), getattr(Config, name, None)
        is_changed = (name in given or name not in vars(config)) and value != default
        if name in config.env_kwargs:
            if named_world(config.env) or (is_changed and name in _ONLY_FOR_WORLDS):
                raise UsageError(f"Set {name} as a config field or a flag, not in env_kwargs.")
        elif value is not None and (name in given or is_changed):
            values[name] = value
    return values


def _chosen_by(env: Env, preset: Preset) -> dict[str, Any]:
    """What a world plays with, for those of its `keywords` that show."""
    shown = {name: getattr(env, name) for name in ("combat", "random_cap") if hasattr(env, name)}
    shown |= {"agents": len(env.agents), "populations": len(env.teams)}
    return {name: value for name, value in shown.items() if name in preset.keywords}


def _parameters(target: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except (TypeError, ValueError):
        return {}
