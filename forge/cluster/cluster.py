"""The place where disciples run."""

import atexit
import contextlib
import logging
import sys
import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from forge.closing import Closing
from forge.cluster import connection
from forge.cluster.machine import available_memory, cap_threads, reuse_large_blocks, usable_cores
from forge.config import Config
from forge.errors import UsageError

if TYPE_CHECKING:
    from forge.cluster.ascend import Ascend

MODES = Config.fields["ray"].choices
NODES_JOIN_SECONDS = 10.0

logger = logging.getLogger(__name__)
_open: list["Cluster"] = []
_shared = contextlib.ExitStack()  # the thread caps and the Ray that the open Clusters share


class Cluster(Closing):
    """This process (`local`), a Ray on this machine (`default`) or the one at RAY_ADDRESS.

    `ship` holds the user's objects, whose modules a cluster's nodes may lack. A pickled copy is a
    handle on the same Ray: closing it closes only the Ascends made on it.
    """

    def __init__(
        self, mode: str = "default", threads: int = 1, ship: Iterable[object] = ()
    ) -> None:
        if mode not in MODES:
            raise UsageError(f"ray must be one of {', '.join(MODES)}, not '{mode}'.")
        self.mode, self.threads = mode, threads
        self._ship = [
            getattr(value, "__module__", getattr(value, "__name__", "")) for value in ship
        ]
        self._private = False
        self._closed = False
        self._ascends: weakref.WeakSet[Ascend] = weakref.WeakSet()
        _open.append(self)
        try:
            cap_threads(threads, _shared)
            reuse_large_blocks()
            if mode != "local":
                self._private = connection.connect(mode, _shared)
            self._measure()
        except BaseException:
            self.close()
            raise
        # Registered after Ray's own hook, so that it runs before it.
        atexit.register(self.close)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ascends"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _ascends=weakref.WeakSet())

    @property
    def gpus(self) -> int:
        """The GPUs that disciples can use."""
        if self.mode != "local":
            return self._gpus
        torch = sys.modules.get("torch")
        return torch.cuda.device_count() if torch else 0

    def _require(self, actors: int) -> None:
        """Refuse a remote cluster with fewer cores than `actors`; on this machine, only warn."""
        deadline = time.monotonic() + NODES_JOIN_SECONDS
        while self.mode == "remote" and actors > self._measure():
            if time.monotonic() > deadline:
                raise UsageError(
                    f"The run needs {actors} cores, and the Ray cluster has {self.cores}. "
                    "Add nodes, or lower --realms."
                )
            time.sleep(0.5)
        if actors > self.cores:
            logger.warning("%d workers share %d cores, so each runs slower.", actors, self.cores)

    def _object_store_bytes(self) -> int:
        """Bytes in Ray's object stores over all nodes, and in a private Ray's parcel files."""
        return 0 if self.mode == "local" or self._closed else connection.object_store_bytes()

    def _adopt(self, ascend: "Ascend") -> None:
        """Close `ascend` along with this Cluster."""
        if self._closed:
            raise UsageError("This Cluster has been closed.")
        self._ascends.add(ascend)

    def close(self) -> None:
        """Kill its disciples. The last one to close stops a private Ray, or leaves a cluster."""
        self._closed = True
        atexit.unregister(self.close)
        try:
            for ascend in list(self._ascends):
                ascend.close()
        finally:
            if self in _open:
                _open.remove(self)
                if not _open:
                    _shared.close()

    def _measure(self) -> int:
        resources = {} if self.mode == "local" else connection.resources()
        self._gpus = int(resources.get("GPU", 0))
        if self.mode == "local" or self._private:
            self.cores, self.memory = usable_cores(), available_memory()
        else:
            self.cores, self.memory = int(resources.get("CPU", 0)), int(resources.get("memory", 0))
        return self.cores
