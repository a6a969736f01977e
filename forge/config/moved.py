"""Keeps the modules importable in which a release defined its public names.

Saved runs hold those paths, and so may programs.
"""

import functools
import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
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
        new = importlib.import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = functools.partial(getattr, new)
