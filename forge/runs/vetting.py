"""Tells the code that any run may name from the code that needs trust.

Any run may name these:

- Forge's configs, roles, algorithms, policies, worlds and baselines, and torch's optimisers and
  layers.
- An installed environment, by name or as a class or `env` function of a package that requires
  Gymnasium or PettingZoo. No text in `env_kwargs` may look like an import path.
- Modules that the program has imported, other than installed packages.
- What the files of the project in the working directory define, not what they import. A file must
  be as the run recorded it, or else mention Forge, torch or a package of games. Nothing in the
  run's folder counts, and in the project's folder that holds the run only what git tracks.
"""

import functools
import importlib.metadata
import importlib.util
import inspect
import os
import re
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from forge.config import Config
from forge.config.game_names import game_prefixes, is_game_name
from forge.config.importing import (
    import_object,
    import_path,
    is_installed,
    relocate,
    scheme_of,
    split_path,
)
from forge.runs import own_files

_BASES = ("Config", "Trinity", "Pantheon", "God", "Sword", "Algorithm", "Policy", "Env")
_FUNCTIONS = ("forge.envs.survival.baselines:forager", "forge.envs.survival.parallel:parallel_env")
"""With the subclasses of `_BASES`, all of Forge that a run may call. Other parts write files."""
_MAKERS = ("env", "parallel_env", "raw_env")
_TORCH = re.compile(r"torch\.(optim|nn\.modules)(\.[a-z]\w*)?")


class Name(NamedTuple):
    """An import path under a key of a saved config."""

    key: str
    path: str
    is_built: bool = False
    """Whether reading the config calls it."""


class Vetting:
    """Judges the names of one run. It imports a module only after its place has passed."""

    def __init__(self, run: Path, files: dict[str, str], digests: dict[str, str]) -> None:
        self._run, self._files, self._digests = run, files, digests
        self._project = Path.cwd().resolve()
        self.own_files: dict[str, str] = {}
        """Those of the run's `files` that are the user's."""
        self.has_own_env = False

    def allows(self, name: Name) -> bool:
        if name.key == "env" and not name.is_built:
            scheme, (prefix, _, rest) = scheme_of(name.path), name.path.partition(":")
            if is_game_name(name.path) or scheme == "pettingzoo":
                return True
            if scheme in ("gym", "gymnasium") and rest != "make":
                return ":" not in rest or self._may_register(rest.strip().rpartition(":")[0])
            if prefix.strip().lower() in game_prefixes() and ":" in rest:  # a scenario's path
                return self._allows_path(Name("env", rest.strip()))
        return self._allows_path(name)

    def _may_register(self, module: str) -> bool:
        """Whether it may be imported for the environments that it registers."""
        file = _file_of(module)
        is_folder = file is None and "." not in module and os.path.isdir(module)
        return is_folder or _is_absent(module) or _is_game_package(module) or self._is_own(file)

    def _allows_path(self, name: Name) -> bool:
        source, attribute = split_path(name.path)
        files = self._files_of(source)
        own = next(filter(self._is_own, files), None) if source in self._files else None
        if own is not None:
            is_same = own_files.digest(own) == self._digests.get(source)
            if not (is_same or _is_for_forge(own, attribute)):
                return False
            self.own_files[source] = str(own.resolve())
            self.has_own_env |= name.key == "env"
        elif not files and (source.endswith(".py") or _is_absent(source)):
            return True  # it cannot run, and whoever needs it gets the error
        elif not (_is_forges(source) or _TORCH.fullmatch(source) or _is_game_package(source)):
            return False
        try:
            found = import_object(relocate(name.path, self.own_files))
        except Exception:  # it might succeed later, unseen
            return False
        if name.is_built and not _extends(found, "Trinity"):
            return False
        is_made_here = isinstance(found, (functools.partial, import_object("forge:Trinity")))
        return (own is not None and is_made_here) or self._fits(name, found)

    def _fits(self, name: Name, found: Any) -> bool:
        """Judge an object by where it is defined, since a module also offers what it imports."""
        home = inspect.getmodule(found)
        if home is None:
            return False
        if _is_forges(home.__name__):
            is_read = hasattr(Config, name.key) or name.key in ("_class", "_policy")
            return not is_read or import_path(found) in _FUNCTIONS or _extends(found, *_BASES)
        if _TORCH.fullmatch(home.__name__):
            return isinstance(found, type)
        if _is_game_package(home.__name__):
            is_class = isinstance(found, type) and hasattr(found, "reset")
            is_maker = found in (home, gymnasium.make) or re.split("[:.]", name.path)[-1] in _MAKERS
            return name.key == "env" and (is_class or is_maker)
        return self._is_own(_file_of(home.__name__))

    def _files_of(self, source: str) -> list[Path]:
        """The files that a source may stand for here."""
        listed, path = self._files.get(source, ""), source.replace(".", "/")
        if source.endswith(".py"):
            places = [listed, os.path.expanduser(source)]
        elif not _is_absent(source):
            places = [str(_file_of(source) or "")]
        else:
            places = [listed] if listed.endswith((f"/{path}.py", f"/{path}/__init__.py")) else []
        return [Path(place) for place in places if os.path.isfile(place)]

    def _is_own(self, file: Path | None) -> bool:
        """Whether a file is imported already, or lies in the project apart from the run."""
        if file is None or is_installed(file := file.resolve()) or file.is_relative_to(self._run):
            return False
        modules = [one for one in list(sys.modules.values()) if inspect.ismodule(one)]
        if str(file) in (vars(module).get("__file__") for module in modules):
            return True
        if not file.is_relative_to(self._project):
            return False
        # What came with the run was unpacked into the same folder of the project.
        folder = self._project / file.relative_to(self._project).parts[0]
        return not self._run.is_relative_to(folder) or _is_tracked(file)


def _is_for_forge(file: Path, attribute: str) -> bool:
    """Whether a file defines that name beside Forge or a game, and so is not just any script."""
    text, name = file.read_text(errors="replace"), re.escape(attribute.partition(".")[0])
    defines = re.search(rf"^\s*((def|class)\s+{name}\b|{name}\s*[:=])", text, re.MULTILINE)
    return bool(defines and re.search(r"\b(forge|gym|gymnasium|pettingzoo|torch)\b", text))


def _is_tracked(file: Path) -> bool:
    """Whether the working directory's git repository has the file."""
    command = ["git", "--literal-pathspecs", "ls-files", "--error-unmatch", "--", str(file)]
    try:
        return subprocess.run(command, capture_output=True, timeout=10).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _extends(found: Any, *bases: str) -> bool:
    classes = tuple(import_object(f"forge:{base}") for base in bases)
    return isinstance(found, type) and issubclass(found, classes)


def _is_forges(module: str) -> bool:
    return bool(re.fullmatch(r"forge(\.\w+)*", module)) and not module.endswith(".py")


def _is_game_package(module: str) -> bool:
    """Whether it is part of an installed package that builds on Gymnasium or PettingZoo."""
    parts, file = module.split("."), _file_of(module.partition(".")[0])
    if file is None or not is_installed(file) or "__main__" in parts or parts[-1] == "py":
        return False
    names = _distributions().get(parts[0], [])
    needs = [*names, *(need for name in names for need in importlib.metadata.requires(name) or ())]
    return any(re.match(r"(gym|gymnasium|pettingzoo)\b", need, re.IGNORECASE) for need in needs)


_distributions = functools.cache(importlib.metadata.packages_distributions)


def _is_absent(module: str) -> bool:
    """Whether importing it by name would run nothing."""
    package = module.partition(".")[0]
    if not all(part.isidentifier() for part in module.split(".")):
        return True
    if package in sys.modules or importlib.util.find_spec(package):
        return False
    return PathFinder.find_spec(package, [os.getcwd()]) is None


def _file_of(module: str) -> Path | None:
    """The file that importing it by name would run, found without importing anything."""
    if module in sys.modules:
        file = getattr(sys.modules[module], "__file__", None)
        return file and Path(file)
    places = [*sys.path, os.getcwd()]
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, places)) is None:
            return None
        places = list(spec.submodule_search_locations or ())
    return Path(spec.origin) if spec and spec.origin else None
