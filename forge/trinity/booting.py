"""Starts a run's private Ray ahead of need. This module loads without torch."""

import contextlib

from forge.cluster.connection import head_start
from forge.config import Config


def booting(config: Config) -> contextlib.AbstractContextManager[None]:
    """A block during which Ray boots, and what its workers will need is imported."""
    if config.ray != "default" or config.render:
        return contextlib.nullcontext()
    world = ["forge.envs.survival"] if config.built_in else []
    return head_start(["forge.cluster.host", "forge.trinity.realm", *world])
