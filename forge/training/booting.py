"""Starts a run's private Ray ahead of need. This module loads without torch."""

import contextlib

from forge.cluster.connection import head_start
from forge.config import Config, given_values
from forge.config.preset import named_world


def booting(config: Config) -> contextlib.AbstractContextManager[None]:
    """A block during which Ray boots, and what its workers will need is imported."""
    given = given_values(config)
    may_be_alone = given.get("on_device") or given.get("device") == "cuda"  # then it needs none
    if config.ray != "default" or config.render or may_be_alone:
        return contextlib.nullcontext()
    named = named_world(config.env)
    world = [named.world.partition(":")[0]] if named else []
    return head_start(["forge.cluster.host", "forge.trinity.realm", *world])
