"""The place where disciples run."""

import atexit
import contextlib
import logging
import sys
import time
import weakref
from collections.abc import Iterable

from forge.cluster import connection
from forge.cluster.closing import Closing
from forge.config import Config
from forge.errors import UsageError
from forge.machine import available_memory, cap_threads, reuse_large_blocks, usable_cores

MODES = Config.fields["ray"].choices
NODES_JOIN_SECONDS = 10.0

logger = logging.getLogger(__name__)
_open: list["Cluster"] = []
_owners: "weakref.WeakKeyDictionary[Closing, Cluster]" = weakref.WeakKeyDictionary()
_shared = contextlib.ExitStack()  # the thread caps and the Ray that the open Clusters share


class Cluster(Closing):
    """The place where workers run: this process, a Ray on this machine, or a remote Ray.

    `mode` is local, default or remote, as the setting `ray` is. Forge never shuts down a Ray that
    it did not start. Every mode caps the threads of torch, numba, BLAS and OpenMP at `threads`.

    On a private Ray, workers get the driver's `sys.path` and working directory. Their prints go to
    the driver, and their `atexit` handlers do not run. `RAY_BACKEND_LOG_LEVEL=info` shows Ray's
    logs.

    `ship` holds the user's objects, whose modules a cluster's nodes may lack. A script or a
    `path/file.py` goes with the .py files beside it. A package outside site-packages goes whole,
    with its data files of up to 1 MB, and 128 MB in all.

    A pickled copy is a handle on the same Ray: closing it closes only the Ascends made on it.
    """

    def __init__(
        self, mode: str = "default", threads: int = 1, ship: Iterable[object] = ()
    ) -> None:
        if mode not in MODES:
            raise UsageError(f"ray must be one of {', '.join(MODES)}, not '{mode}'.")
        self.mode, self.threads = mode, threads
        self.modules_to_ship = [
            getattr(value, "__module__", getattr(value, "__name__", "")) for value in ship
        ]
        self._closed = False
        _open.append(self)
        try:
            cap_threads(threads, _shared)
            reuse_large_blocks()
            self.cores, self.memory = usable_cores(), available_memory()
            if mode != "local":
                self._measure(private=connection.connect(mode, _shared))
        except BaseException:
            self.close()
            raise
        # Registered after Ray's own hook, so that it runs before it.
        atexit.register(self.close)

    @property
    def gpus(self) -> int:
        """The GPUs that disciples can use."""
        if self.mode != "local":
            return self._gpus
        torch = sys.modules.get("torch")
        return torch.cuda.device_count() if torch else 0

    def close(self) -> None:
        """Kill its disciples. The last one to close stops a private Ray, or leaves a cluster."""
        self._closed = True
        atexit.unregister(self.close)
        try:
            for ascend in [one for one, owner in _owners.items() if owner is self]:
                ascend.close()
        finally:
            if self in _open:
                _open.remove(self)
                if not _open:
                    _shared.close()

    def _measure(self, private: bool = False) -> int:
        """Ask Ray what its living nodes have. A private Ray has this machine's cores and memory."""
        import ray

        resources = ray.cluster_resources()
        self._gpus = int(resources.get("GPU", 0))
        if not private:
            self.cores, self.memory = int(resources.get("CPU", 0)), int(resources.get("memory", 0))
        return self.cores


def adopt(cluster: Cluster, ascend: Closing) -> None:
    """Close `ascend` along with `cluster`."""
    if cluster._closed:
        raise UsageError("This Cluster has been closed.")
    _owners[ascend] = cluster


def require_cores(cluster: Cluster, actors: int) -> None:
    """Refuse a remote cluster with fewer cores than `actors`; on this machine, only warn."""
    deadline = time.monotonic() + NODES_JOIN_SECONDS
    while cluster.mode == "remote" and actors > cluster._measure():
        if time.monotonic() > deadline:
            raise UsageError(
                f"The run needs {actors} cores, and the Ray cluster has {cluster.cores}. "
                "Add nodes, or lower --realms."
            )
        time.sleep(0.5)
    if actors > cluster.cores:
        logger.warning("%d workers share %d cores, so each runs slower.", actors, cluster.cores)


def require_gpus(cluster: Cluster, actors: int, share: float) -> None:
    """Refuse to start actors whose GPUs are absent or taken. They would wait forever."""
    needed, deadline = actors * share - 1e-3, time.monotonic() + NODES_JOIN_SECONDS
    problem = f"{actors} workers need {actors * share:g} GPUs, and Ray has {cluster.gpus}"
    if needed > cluster.gpus:
        raise UsageError(f"{problem}. Use fewer of them, or --device cpu.")
    # Actors that have just been closed take a moment to let go.
    while needed > (free := _free_gpus()):
        if time.monotonic() > deadline:
            raise UsageError(
                f"{problem}, with {free:g} free. Inside a task that holds a GPU, as a Tune trial "
                "does, use --ray local. Otherwise free some, or use --device cpu."
            )
        time.sleep(0.2)


def _free_gpus() -> float:
    import ray

    name, context = "GPU", ray.get_runtime_context()
    if context.get_placement_group_id() and context.should_capture_child_tasks_in_placement_group:
        name = f"GPU_group_{context.get_placement_group_id()}"
    return ray.available_resources().get(name, 0)


def object_store_bytes(cluster: Cluster) -> int:
    """Bytes in Ray's object stores over all nodes, and in a private Ray's shared files."""
    if cluster.mode == "local" or cluster._closed:
        return 0
    from forge.cluster.ray_internals import client
    from forge.cluster.transport import shared_files

    return (client.stored_bytes() if connection.is_alive() else 0) + shared_files.bytes_in_files()
