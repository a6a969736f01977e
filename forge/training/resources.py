"""What a runner holds until it is closed: its Ray, its environment's source and its signals."""

import contextlib
import functools
from collections.abc import Iterator

from forge import generators
from forge.cluster import Cluster
from forge.config import Config, code_of, need
from forge.envs.base import Env
from forge.envs.source import EnvSource
from forge.garbage import collector_paused
from forge.machine import available_memory, usable_cores
from forge.training import placement
from forge.training.booting import booting
from forge.training.stopping import Signals


class Resources(contextlib.ExitStack):
    """An ExitStack that owns a runner's `cluster`, `source` and `signals`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self.signals, self.closed = config, Signals(), False
        self._probing = contextlib.ExitStack()

    def close(self) -> None:
        self.closed = True
        super().close()

    @contextlib.contextmanager
    def starting(self) -> Iterator[Env]:
        """Give one world to plan with. If starting fails, all that was started is closed."""
        config = self._config
        try:
            # Caps this process's threads now, as even the initial weights depend on their number.
            self.enter_context(Cluster("local", config.threads))
            need([config.env, config.env_kwargs])
            placement.refuse_oversized(config, self.cores_and_memory()[1])
            with booting(config), collector_paused(), generators.seeded(config.seed):
                self.source = EnvSource(config)
                config = self.source.config
                # Again, now that the world has said how large it is.
                placement.refuse_oversized(config, self.cores_and_memory()[1])
                placement.refuse_conflicts(config)
                with self._probing:
                    yield self._probing.enter_context(self.source.probe())
        except BaseException:
            self.close()
            raise

    def close_probe(self) -> None:
        """Close the probe before the run's worlds open: some simulators allow one at a time."""
        self._probing.close()

    @functools.cached_property
    def cluster(self) -> Cluster:
        """The run's cluster, started on first use so that a bad config need not wait for Ray."""
        config = self._config
        mode = "local" if config.render else config.ray
        return self.enter_context(Cluster(mode, config.threads, code_of(config)))

    def do_without_ray(self) -> None:
        """Make `cluster` this process, for a run whose one realm shares it."""
        self._config = self._config.replace(ray="local")

    def cards(self) -> int:
        """The GPUs that the run could use."""
        return self.cluster.gpus if self._config.ray == "remote" else placement.usable_cards()

    def cores_and_memory(self) -> tuple[int, int]:
        """Usable cores, and bytes."""
        if self._config.ray == "remote":
            return self.cluster.cores, self.cluster.memory
        return usable_cores(), available_memory()
