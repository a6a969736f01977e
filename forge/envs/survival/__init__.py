"""The built-in world: agents forage, drink and fight on maps that never reset."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forge.envs.survival.world import Rules, Survival

__all__ = ["Rules", "Survival"]


def __getattr__(name: str) -> Any:
    """Import the world on first use, so that its preset loads without numba."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.world"), name)
