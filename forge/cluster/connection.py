"""This process's one connection to Ray: the caller's own, a private one, or a cluster's."""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
import time
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import Any

from forge.cluster.machine import environment
from forge.cluster.private import PrivateRay
from forge.errors import UsageError

REACH_SECONDS = 10.0
PROBE_SECONDS = 0.5
QUERY_SECONDS = 3.0
# Put back after `ray.init`, with their values when unset. Older Rays warn without the second.
KEPT = {"PYTHONBREAKPOINT": "", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
HTTP2_PREFACE, HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"


class _Daemons:
    """The head and this node's raylet, in a Ray that Forge did not start."""

    def __init__(self) -> None:
        import ray

        node = ray._private.worker.global_worker.node
        self._ports = [
            _host_and_port(node.gcs_address),
            (node.node_ip_address, node.node_manager_port),
        ]
        self._alive, self._probed_at = True, time.monotonic()

    def is_alive(self, fresh: bool) -> bool:
        if fresh or time.monotonic() - self._probed_at > PROBE_SECONDS:
            try:
                for port in self._ports:
                    socket.create_connection(port, PROBE_SECONDS).close()
                self._alive = True
            except OSError as error:  # a slow answer is no death
                self._alive = not isinstance(error, ConnectionRefusedError)
            self._probed_at = time.monotonic()
        return self._alive


_ray: PrivateRay | _Daemons | None = None
_early: list[PrivateRay] = []


@contextlib.contextmanager
def head_start(preload: Sequence[str]) -> Iterator[None]:
    """Let a private Ray boot during the block. It is stopped unless `connect` has taken it."""
    if not _early and not _is_connected():
        _early.append(PrivateRay(preload))
    try:
        yield
    finally:
        while _early:
            _early.pop().stop()


def connect(mode: str, undo: contextlib.ExitStack) -> bool:
    """Connect unless connected; `undo` disconnects. Says whether the Ray is a private one."""
    global _ray
    if _is_connected():
        if mode == "remote" and isinstance(_ray, PrivateRay):
            raise UsageError("This process has a private Ray open. Close it to join a cluster.")
    elif mode == "remote":
        _join(os.environ.get("RAY_ADDRESS", ""), undo)
    else:
        _start_private(undo)
    if _ray is None:
        _ray = _Daemons()
        undo.callback(_forget)
    return isinstance(_ray, PrivateRay)


def is_alive(fresh: bool = False) -> bool:
    """Whether Ray can be called. With its daemons gone, a call may hang or end this process."""
    import ray

    if isinstance(_ray, _Daemons):
        return ray.is_initialized() and _ray.is_alive(fresh)
    return ray.is_initialized() and (_ray is None or _ray.is_alive())


def nodes() -> dict[str, Any]:
    """Ray's record of each node that it takes for alive, by node id."""
    records = _ask_head("get_all_node_info") or {}
    return {name.hex(): node for name, node in records.items() if node.state == node.ALIVE}


def answers(node: Any) -> bool:
    """Whether a node's raylet can be reached. Ray takes many seconds to notice a lost node."""
    try:
        port = (node.node_manager_address, node.node_manager_port)
        socket.create_connection(port, QUERY_SECONDS).close()
    except OSError:
        return False
    return True


def resources() -> dict[str, float]:
    """The resources of the living nodes, added up."""
    import ray

    return ray.cluster_resources()


def object_store_bytes() -> int:
    from forge.cluster import parcels

    usage, name = _ask_head("get_all_resource_usage"), "object_store_memory"
    reports = usage.resource_usage_data.batch if usage else []
    stored = sum(one.resources_total[name] - one.resources_available[name] for one in reports)
    return int(stored) + parcels.bytes_in_files()


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _ask_head(question: str) -> Any:
    """The answer, or None. Ray's public queries would wait on a dead head without limit."""
    import ray

    with contextlib.suppress(ray.exceptions.RayError):
        if is_alive():
            client = ray._private.worker.global_worker.node.get_gcs_client()
            return getattr(client, question)(timeout=QUERY_SECONDS)
    return None


def _start_private(undo: contextlib.ExitStack) -> None:
    global _ray
    if _early and _early[0].is_outdated():
        outdated = _early.pop()
        outdated.stop()
        _early.append(PrivateRay(outdated.preload))
    with contextlib.ExitStack() as stack:
        _ray = private = _early.pop() if _early else PrivateRay()  # boots during the imports
        stack.callback(_forget)
        stack.callback(private.stop)
        stack.enter_context(_credentials(private.token))
        from ray._private import ray_constants

        from forge.cluster import parcels

        parcels.use_folder(private.parcel_folder)
        stack.callback(parcels.use_folder, None)
        # Otherwise Ray swaps 127.0.0.1 for the address that routes to a public DNS server.
        stack.callback(
            setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER
        )
        ray_constants.ENABLE_RAY_CLUSTER = False
        _init(private.address(), stack, log_to_driver=False, _skip_env_hook=True)
        undo.push(stack.pop_all())


def _forget() -> None:
    global _ray
    _ray = None


@contextlib.contextmanager
def _credentials(token: str) -> Iterator[None]:
    """Hand Ray the token through the environment, so that it writes none to the user's home."""
    from ray import _raylet

    def reread() -> None:
        _raylet.Config.initialize("")  # type: ignore[attr-defined]
        if loader := getattr(_raylet, "AuthenticationTokenLoader", None):
            loader.instance().reset_cache()

    try:
        with environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}):
            reread()
            yield
    finally:
        reread()


def _join(address: str, undo: contextlib.ExitStack) -> None:
    fix = "Set RAY_ADDRESS to the HOST:PORT that `ray start --head` printed."
    if not address or address == "local":
        raise UsageError(f"ray=remote needs the address of a cluster. {fix}")
    if "://" in address:
        raise UsageError(f"Forge runs on one of the cluster's nodes, not through {address}. {fix}")
    from ray.exceptions import RayError

    try:
        if address == "auto":
            from ray._private.services import canonicalize_bootstrap_address

            address = canonicalize_bootstrap_address(address) or address
        _knock(address)
        _init(address, undo)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise UsageError(f"Cannot join a Ray cluster at {address}: {error}. {fix}") from None


def _knock(address: str) -> None:
    """Check that a gRPC server answers there. Ray itself would go on trying for many minutes."""
    with socket.create_connection(_host_and_port(address), REACH_SECONDS) as door:
        if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            door.sendall(HTTP2_PREFACE)
            if door.recv(4)[3:] != HTTP2_SETTINGS:
                raise ValueError("something else listens on that port")


def _host_and_port(address: str) -> tuple[str, int]:
    parts = urllib.parse.urlsplit(f"//{address}")
    if parts.hostname is None or parts.port is None:
        raise ValueError("it is not HOST:PORT")
    return parts.hostname, parts.port


def _init(address: str, undo: contextlib.ExitStack, **options: Any) -> None:
    import ray

    undo.callback(ray.shutdown)
    with _process_left_as_it_was():
        ray.init(address, logging_level=logging.ERROR, **options)


@contextlib.contextmanager
def _process_left_as_it_was() -> Iterator[None]:
    """`ray.init` takes over the signal handlers and `breakpoint()`."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    try:
        with environment({name: os.environ.get(name, unset) for name, unset in KEPT.items()}):
            yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)
