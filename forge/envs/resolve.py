"""Turns any form of `env` into a callable that makes the environment."""

import dataclasses
import functools
import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs import registration

from forge.config.game_names import env_forms
from forge.config.importing import import_object, scheme_of
from forge.config.preset import named_world
from forge.envs.adapters.games.recognition import is_playable
from forge.errors import UsageError, require, suggest

LIBRARIES = ("gymnasium", "pettingzoo", "mpe2", "magent2")
_FAMILIES = {
    **{name: f"pettingzoo.{name}" for name in ("atari", "butterfly", "classic", "sisl")},
    **dict.fromkeys(("mpe", "mpe2"), "mpe2"),
    **dict.fromkeys(("magent", "magent2"), "magent2.environments"),
}
_PACKAGES = {"pygame": "pygame-ce", "Box2D": "'gymnasium[box2d]'", "ale_py": "ale-py"}


@dataclasses.dataclass(frozen=True)
class Maker:
    """`make(**kwargs)` gives an environment; `target` is the callable that takes the keywords."""

    name: str
    make: Callable[..., Any]
    target: Callable[..., Any]

    @property
    def from_library(self) -> bool:
        return str(getattr(self.target, "__module__", "")).split(".")[0] in LIBRARIES


def maker_for(env: Any) -> Maker:
    """Look up any form of `env`."""
    if named := named_world(env):
        with naming_missing_packages(env):
            make = named.load()
        shorten = getattr(sys.modules.get(named.world), "short_name", None)
        return Maker(shorten(named.name) if shorten else env, make, make.func)
    if not isinstance(env, str):
        inner = env.func if isinstance(env, functools.partial) else env
        name = getattr(inner, "__name__", type(inner).__name__)
        return _from_object("env" if name == "<lambda>" else name.split(".")[-1], env)
    scheme, _, rest = env.partition(":")
    library = scheme_of(env)
    with naming_missing_packages(env):
        if library in ("gym", "gymnasium") and rest not in ("", "make"):
            return _from_gymnasium(rest.strip())
        if library == "pettingzoo":
            return _from_pettingzoo(rest.strip())
        if env.split(".")[0] in LIBRARIES[1:]:
            module = _import_game(*scheme.rpartition(".")[::2]) if "." in scheme else None
            return _from_object(scheme.split(".")[-1], import_object(env) if rest else module)
    if ":" in env or ("." in env and "/" not in env) or env.endswith(".py"):
        return _from_object(re.split(r"[:.]", env)[-1], import_object(env))
    known = ["survival", *(f"gym:{name}" for name in gymnasium.registry)]
    hint = f" Did you mean 'pettingzoo:{env}'?" if "/" in env else suggest(env, known)
    raise UsageError(f"Unknown environment '{env}'.{hint} Write {env_forms()}.")


@contextmanager
def naming_missing_packages(name: str) -> Iterator[None]:
    """Turn a library's failed import into a message with the install command."""
    try:
        yield
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"'{name}' needs a package that is missing: {error}") from None
    except ModuleNotFoundError as error:
        module = str(error.name).split(".")[0]
        raise UsageError(
            f"'{name}' needs the package '{module}', which is missing. "
            f"Run: pip install {_PACKAGES.get(module, module)}"
        ) from None


def _from_object(name: str, found: Any) -> Maker:
    if isinstance(found, ModuleType):
        found = getattr(found, "parallel_env", None) or getattr(found, "env", found)
    if is_playable(found):
        raise UsageError(
            f"env is an instance of {type(found).__name__}, but every world needs its own. "
            "Pass the class, or a function that makes one."
        )
    if not callable(found):
        raise UsageError(f"env must be {env_forms()}, or a callable; {found!r} is none of these.")
    return Maker(name, found, found)


def _from_gymnasium(text: str) -> Maker:
    module, _, name = text.rpartition(":")
    if module or name.startswith("ALE/"):
        if module and not all(part.isidentifier() for part in module.split(".")):
            raise UsageError(f"'{module}' is no package's name. Write gym:ID or gym:package:ID.")
        importlib.import_module(module or "ale_py")
    versions = [spec for spec in gymnasium.registry.values() if spec.id.startswith(f"{name}-v")]
    spec = gymnasium.registry.get(name) or max(versions, key=lambda s: s.version or 0, default=None)
    if spec is None:
        raise UsageError(
            f"Gymnasium has no environment '{name}'.{suggest(name, gymnasium.registry)} "
            "If a package registers it, write gym:package:ID. If that package uses the old gym, "
            "name a function that returns gym.make(ID), as in path/file.py:make."
        )
    # Workers have neither this registry nor this __main__, so they get the class itself.
    target: Any = spec.entry_point
    if isinstance(target, str):
        target = registration.load_env_creator(target)
    spec = dataclasses.replace(spec, entry_point=target, disable_env_checker=True)
    return Maker(spec.id.split("/")[-1], functools.partial(gymnasium.make, spec), target)


def _from_pettingzoo(text: str) -> Maker:
    pettingzoo = require("pettingzoo", "pettingzoo")
    family, _, name = re.sub(r"-v(\d+)$", r"_v\1", text).replace(".", "/").rpartition("/")
    registered = re.sub(r"_v(\d+)$", r"-v\1", text)
    for registry in ("parallel_registry", "aec_registry"):
        if spec := getattr(pettingzoo, registry, {}).get(registered):
            target = spec.entry_point
            if isinstance(target, str):
                target = import_object(target)
            limit = {} if spec.max_cycles is None else {"max_cycles": spec.max_cycles}
            return Maker(name, functools.partial(target, **limit | spec.kwargs), target)
    if family not in _FAMILIES:
        known = [f"{f}/{game}" for f, package in _FAMILIES.items() for game in _games(package)]
        raise UsageError(
            f"PettingZoo has no environment '{text}'.{suggest(text, known)} Write "
            f"pettingzoo:family/name, where the family is one of {', '.join(_FAMILIES)}."
        )
    return _from_object(name, _import_game(_FAMILIES[family], name))


def _import_game(package: str, name: str) -> Any:
    if package.startswith("pettingzoo."):
        package = _FAMILIES.get(package.removeprefix("pettingzoo."), package)
    importlib.import_module(package.split(".")[0])
    if package not in _FAMILIES.values():
        return None if package in LIBRARIES else import_object(f"{package}.{name}")
    if name not in (games := _games(package)):
        raise UsageError(f"{package} has no environment '{name}'.{suggest(name, games)}")
    return importlib.import_module(f"{package}.{name}")


def _games(package: str) -> list[str]:
    """The versioned modules of a package, such as tictactoe_v3; none if it is not installed."""
    spec = importlib.util.find_spec(package.split(".")[0]) and importlib.util.find_spec(package)
    modules = pkgutil.iter_modules(spec.submodule_search_locations) if spec else ()
    return [module.name for module in modules if re.search(r"_v\d+$", module.name)]
