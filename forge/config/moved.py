"""Keeps the modules importable in which a release defined its public names.

Saved runs hold those paths, and so may programs.
"""

import functools
import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "forge.envs.benchmarks": "forge.games",
    "forge.envs.benchmarks.lbf": "forge.games.lbf",
    "forge.envs.benchmarks.mpe": "forge.games.mpe",
    "forge.envs.benchmarks.rware": "forge.games.rware",
    "forge.envs.suites": "forge.games",
    "forge.envs.suites.openspiel": "forge.games.openspiel",
    "forge.envs.suites.vmas": "forge.games.vmas",
    "forge.models.grid_games": "forge.games.lbf forge.games.rware",
    "forge.learn": "forge.experience",
    "forge.learn.lesson": "forge.experience.minibatches",
    "forge.trinity.agent": "forge.play.agent",
    "forge.trinity.native": "forge.training.native",
    "forge.trinity.smith": "forge.training.blacksmith",
    "forge.trinity.vector": "forge.training.vec_env",
}


class MovedModules:
    """An import hook. The old module looks every name up in the new one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = [importlib.import_module(name) for name in MOVED[module.__name__].split()]
        vars(module)["__getattr__"] = functools.partial(_look_up, homes)


def _look_up(homes: list[ModuleType], name: str) -> Any:
    return getattr(next((home for home in homes if hasattr(home, name)), homes[0]), name)
