"""What a process that connects to Ray changes in it, or asks of it, through private names."""

import atexit
import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ray
from ray import _raylet
from ray._private import ray_constants, services, worker

from forge.machine import environment

QUERY_SECONDS = 3.0
LEAVING_SECONDS = 5.0
# A runtime environment from a hook would wait for an agent that a private Ray goes without.
PRIVATE_INIT_OPTIONS = {"log_to_driver": False, "_skip_env_hook": True}


class Node(NamedTuple):
    cores: float
    raylet: tuple[str, int]


@contextlib.contextmanager
def configured(variables: dict[str, str]) -> Iterator[None]:
    """Have Ray read these variables, though it has read the environment and a token before."""

    def reread() -> None:
        _raylet.Config.initialize("")  # type: ignore[attr-defined]
        if loader := getattr(_raylet, "AuthenticationTokenLoader", None):
            loader.instance().reset_cache()

    try:
        with environment(variables):
            reread()
            yield
    finally:
        reread()


def suit_private_ray(undo: contextlib.ExitStack) -> None:
    """Turn off two switches that Ray reads from the environment only as it is imported."""
    for name in (
        "ENABLE_RAY_CLUSTER",  # swaps 127.0.0.1 for the address that routes to a public DNS server
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV",  # the hook for `uv run`, which `_skip_env_hook` misses
    ):
        undo.callback(setattr, ray_constants, name, getattr(ray_constants, name))
        setattr(ray_constants, name, False)


def shut_down(stop_daemons: Callable[[], None] | None = None) -> bool:
    """`ray.shutdown` with a time limit, for a frozen head or raylet. Says whether it ended."""
    leaving = threading.Thread(target=ray.shutdown, daemon=True)
    leaving.start()
    leaving.join(LEAVING_SECONDS)
    if leaving.is_alive() and stop_daemons:
        stop_daemons()
    leaving.join(2 * LEAVING_SECONDS)
    if leaving.is_alive():  # Ray's hooks would wait as well
        atexit.unregister(worker.shutdown)
        if sys.excepthook is worker.custom_excepthook:
            sys.excepthook = worker.normal_excepthook
        # Its C++ destructors would crash under that thread, so glibc is to exit before them.
        if hasattr(libc := ctypes.CDLL(None), "on_exit"):
            libc.on_exit(libc._exit, None)
    return not leaving.is_alive()


def auto_address() -> str:
    """The cluster that the address `auto` stands for."""
    return services.canonicalize_bootstrap_address("auto") or "auto"


def session_folder() -> str:
    return worker.global_worker.node.get_session_dir_path()


def head_and_raylet() -> tuple[str, tuple[str, int]]:
    """The head's HOST:PORT, and the host and port of this node's raylet."""
    node = worker.global_worker.node
    return node.gcs_address, (node.node_ip_address, node.node_manager_port)


def nodes() -> dict[str, Node]:
    """The nodes that Ray takes for alive, by id."""
    return {
        name.hex(): Node(
            node.resources_total.get("CPU", 0), (node.node_manager_address, node.node_manager_port)
        )
        for name, node in (_ask_head("get_all_node_info") or {}).items()
        if node.state == node.ALIVE
    }


def stored_bytes() -> int:
    """The bytes in the object stores of all nodes."""
    usage, name = _ask_head("get_all_resource_usage"), "object_store_memory"
    reports = usage.resource_usage_data.batch if usage else []
    return int(sum(one.resources_total[name] - one.resources_available[name] for one in reports))


def _ask_head(question: str) -> Any:
    """The answer, or None. Ray's public queries would wait on a silent head without limit."""
    with contextlib.suppress(ray.exceptions.RayError):
        return getattr(worker.global_worker.node.get_gcs_client(), question)(timeout=QUERY_SECONDS)
    return None
