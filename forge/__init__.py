"""Forge trains populations of agents that are born, compete and die in worlds that never reset."""

import importlib
from typing import Any

from forge.garbage import collector_paused

__version__ = "0.1.0"

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Config": "forge.config",
    "Env": "forge.envs.base",
    "Team": "forge.envs.base",
    "Policy": "forge.models.policy",
    "Spec": "forge.models.policy",
    "Inputs": "forge.models.policy",
    "Outputs": "forge.models.policy",
    "Turn": "forge.trinity.messages",
    "Choice": "forge.trinity.messages",
    "Round": "forge.trinity.messages",
    "Gradient": "forge.trinity.messages",
    "Batch": "forge.learn.lesson",
    "Trinity": "forge.trinity.trinity",
    "Pantheon": "forge.trinity.pantheon",
    "God": "forge.trinity.god",
    "Sword": "forge.trinity.sword",
    "NativeRealm": "forge.trinity.realm",
    "Blacksmith": "forge.trinity.smith",
    "Native": "forge.trinity.native",
    "VecEnv": "forge.trinity.vector",
    "Ascend": "forge.cluster",
    "runtime": "forge.cluster",
    "Agent": "forge.trinity.agent",
    "load": "forge.trinity.agent",
    "EnvError": "forge.errors",
    "ForgeError": "forge.errors",
    "UsageError": "forge.errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forge' has no attribute '{name}'")
    with collector_paused():
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
