"""What the runners share: starting Ray, clearing buffers, and closing."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from forge.closing import Closing
from forge.cluster import Cluster, generators
from forge.cluster.machine import available_memory, tree_memory, usable_cores
from forge.config import Config
from forge.envs.base import Env
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.garbage import collector_paused
from forge.saved_config import need
from forge.trinity import placement
from forge.trinity.booting import booting
from forge.trinity.budget import Signals
from forge.trinity.role import Role

CLEAR_EVERY = 32


class Blacksmith(Role, Closing):
    """Base of the runners `Native` and `VecEnv`. Use one in a `with` block, or `close` it."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self._owned = contextlib.ExitStack()
        self._closed = False
        self._signals = Signals()
        self._feed: Any = None
        self._started: Cluster | None = None

    def close(self) -> None:
        """Stop the workers, and Ray if it was started for them."""
        self._closed = True
        self._owned.close()

    def render(self, port: int | None = None) -> str:
        """Show the first world of a local realm in the viewer from now on. Gives its address."""
        from forge.view.live import LiveFeed

        self._check_open()
        if self._cluster.mode != "local" or placement.learns_apart(self.config):
            raise UsageError(
                "render needs a realm in this process: set render=True in the config. "
                "To follow a run on Ray, use python -m forge.watch RUN."
            )
        if self._feed is None:
            role, names = self._watched()
            if role.env.render(0) is None:
                raise UsageError(
                    f"'{self._source.name}' draws no pictures. It needs render_mode=\"rgb_array\", "
                    "and the config needs render=True."
                )
            feed = LiveFeed(
                names, self._source.name, port, stopping=lambda: self._signals.received is not None
            )
            self._feed = self._owned.enter_context(contextlib.closing(feed))
            role._on_tick = feed.on_tick
        return self._feed.url

    def _watched(self) -> tuple[Any, list[str]]:
        """The local object whose `_on_tick` feeds the viewer, and the players' names."""
        raise NotImplementedError

    def clear_buffers(self) -> dict[str, float]:
        """Drop finished rollouts, logs and object references everywhere, and report memory."""
        # The young generations only: a full pass over torch's objects takes a tenth of a second.
        gc.collect(1)
        return {
            "memory_mb": tree_memory() / 1e6,
            "object_store_mb": self._cluster._object_store_bytes() / 1e6,
        }

    @contextlib.contextmanager
    def _starting(self) -> Iterator[Env]:
        """Give one world to plan with. If starting fails, all that was started is closed."""
        try:
            # Caps this process's threads now, as even the initial weights depend on their number.
            self._owned.enter_context(Cluster("local", self.config.threads))
            placement.refuse_conflicts(self.config)
            placement.refuse_oversized(self.config, self._resources()[1])
            need([self.config.env, self.config.env_kwargs])
            with booting(self.config), collector_paused(), generators.seeded(self.config.seed):
                self._source = EnvSource(self.config)
                probe = self._source.make(1)
                with contextlib.closing(probe):
                    probe.reset(0)
                    yield probe
        except BaseException:
            Blacksmith.close(self)
            raise

    @property
    def _cluster(self) -> Cluster:
        """Started on first use, so that a bad config is refused without waiting for Ray."""
        if self._started is None:
            config = self.config
            ship = [type(config), *vars(config).values()]
            self._started = self._owned.enter_context(
                Cluster("local" if config.render else config.ray, config.threads, ship)
            )
        return self._started

    def _resources(self) -> tuple[int, int]:
        """Usable cores, and bytes of memory."""
        if self.config.ray == "remote":
            return self._cluster.cores, self._cluster.memory
        return usable_cores(), available_memory()

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError(f"This {type(self).__name__} has been closed. Make a new one.")


def as_config(config: Any) -> Config:
    """A copy of a config, or an instance of a config class."""
    if isinstance(config, type) and issubclass(config, Config):
        return config()
    if config is not None and not isinstance(config, Config):
        raise UsageError(f"config must be a forge.Config, not {config!r}.")
    return Config() if config is None else config.replace()
