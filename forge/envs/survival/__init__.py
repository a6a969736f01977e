"""The built-in world: agents forage, drink and fight on maps that never reset."""

from forge.envs.survival.rules import Rules
from forge.envs.survival.world import Survival

__all__ = ["Rules", "Survival"]
