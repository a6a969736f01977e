"""What the runners share: the viewer, clearing buffers, and closing."""

import contextlib
import gc
from typing import Any, ClassVar

from forge.cluster import runtime
from forge.cluster.closing import Closing
from forge.cluster.cluster import object_store_bytes
from forge.config import Config, as_given, learns_apart
from forge.errors import UsageError
from forge.machine import tree_memory
from forge.training.own_code import refuse_collisions
from forge.training.resources import Resources
from forge.trinity.role import Role

CLEAR_EVERY = 32
RECENT_TICKS = 512
"""What the viewer's tables cover, since older ticks were played by other weights."""


class Blacksmith(Role, Closing):
    """The base of `Native` and `VecEnv`. Use one in a `with` block, or `close` it."""

    for_subclasses: ClassVar[tuple[str, ...]] = "close", "render", "clear_buffers"

    def __init__(self, config: Config) -> None:
        refuse_collisions(type(self))
        super().__init__()
        self.config, self.resources = config, Resources(config)
        self._feed: Any = None

    def close(self) -> None:
        """Stop the workers, and Ray if it was started for them."""
        self.resources.close()

    def render(self, port: int | None = None) -> str:
        """Show the first world of a local realm in the viewer from now on. Gives its address."""
        from forge.display.camera import Camera
        from forge.display.live import LiveFeed

        resources = refuse_closed(self)
        if resources.cluster.mode != "local" or learns_apart(self.config):
            raise UsageError(
                "render needs a realm in this process: set render=True in the config. "
                "To follow a run on Ray, use python -m forge.watch RUN."
            )
        if self._feed is None:
            (role, names), world = self.viewer_source(), resources.source.name
            folder = getattr(self, "run_dir", None)
            feed = LiveFeed(
                Camera(names, world if folder is None else folder.name, RECENT_TICKS),
                port,
                stopping=lambda: resources.signals.received is not None,
                note=self.viewer_note,
            )
            feed.camera.skip(role.env)  # it is first called after a tick, when lives are under way
            self._feed = resources.enter_context(contextlib.closing(feed))
            role.tick_listener = feed.on_tick
        return self._feed.url

    def viewer_source(self) -> tuple[Any, list[str]]:
        """The local God or realm whose ticks feed the viewer, and the players' names."""
        raise NotImplementedError

    def viewer_note(self) -> str:
        """What the viewer shows, in words."""
        world = f"{self.resources.source.name}, world 1 of {self.config.envs:,}"
        return f"{type(self).__name__} on {world}"

    @runtime
    def clear_buffers(self) -> dict[str, float]:
        """Drop finished rollouts, logs and object references everywhere, and report memory."""
        # The young generations only: a full pass over torch's objects takes a tenth of a second.
        gc.collect(1)
        return {
            "memory_mb": tree_memory() / 1e6,
            "object_store_mb": object_store_bytes(self.resources.cluster) / 1e6,
        }


def refuse_closed(smith: Blacksmith) -> Resources:
    if smith.resources.closed:
        raise UsageError(f"This {type(smith).__name__} has been closed. Make a new one.")
    return smith.resources


def as_config(config: Any) -> Config:
    """A copy of what a config was given, or an instance of a config class."""
    if isinstance(config, type) and issubclass(config, Config):
        return config()
    if config is not None and not isinstance(config, Config):
        raise UsageError(f"config must be a forge.Config, not {config!r}.")
    return Config() if config is None else as_given(config)
