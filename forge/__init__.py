"""Forge trains populations of agents that are born, compete and die in worlds that never reset."""

import importlib
import re
import sys
from typing import Any

from forge.garbage import collector_paused

__version__ = "0.2.0"


def _refuse_windows() -> None:
    """Stop with a clear message on Windows. Every command and import passes here first."""
    try:
        for module in "fcntl", "resource":
            importlib.import_module(module)
    except ImportError as error:
        text = (
            f"Forge needs Linux, and this system has no module '{error.name}'. "
            "On Windows, install and run Forge in WSL."
        )
        command = sys.orig_argv[-len(sys.argv) :][0] if sys.orig_argv else ""
        if re.split(r"[/\\]", command)[-1].partition(".")[0] != "forge":
            raise ImportError(text) from None
        print(f"error: {text}", file=sys.stderr)
        sys.exit(2)


_refuse_windows()

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Config": "forge.config",
    "Preset": "forge.config.preset",
    "Algorithm": "forge.algorithms.base",
    "Env": "forge.envs.base",
    "Team": "forge.envs.base",
    "World": "forge.envs.compiled.world",
    "Scene": "forge.envs.scenes.scene",
    "Look": "forge.envs.scenes.scene",
    "Bar": "forge.envs.scenes.scene",
    "Policy": "forge.models.policy",
    "Spec": "forge.models.policy",
    "Inputs": "forge.models.policy",
    "TeamInputs": "forge.models.policy",
    "Outputs": "forge.models.policy",
    "Turn": "forge.trinity.messages",
    "Choice": "forge.trinity.messages",
    "Round": "forge.algorithms.rounds",
    "Gradient": "forge.experience.minibatches",
    "Batch": "forge.experience.batch",
    "Joint": "forge.experience.batch",
    "Trinity": "forge.trinity.trinity",
    "Pantheon": "forge.trinity.pantheon",
    "God": "forge.trinity.god",
    "Sword": "forge.trinity.sword",
    "NativeRealm": "forge.trinity.realm",
    "Blacksmith": "forge.training.blacksmith",
    "Native": "forge.training.native",
    "VecEnv": "forge.training.vec_env",
    "Ascend": "forge.cluster",
    "runtime": "forge.cluster",
    "Agent": "forge.play.agent",
    "Decisions": "forge.play.agent",
    "load": "forge.play.agent",
    "replay": "forge.view.replays",
    "export_policy": "forge.play.export.exporting",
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
