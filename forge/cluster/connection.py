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

from forge.cluster.ray_internals.private_ray import JOB_VARIABLE, PrivateRay
from forge.cluster.ray_internals.supervisor import WORKING_RAYS
from forge.errors import ForgeError, UsageError
from forge.machine import environment

REACH_SECONDS = 10.0
PROBE_SECONDS = 0.5
SILENT_SECONDS = 30.0
# Put back after `ray.init`, with their values when unset. Older Rays warn without the second.
KEPT = {"PYTHONBREAKPOINT": "", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
HTTP2_PREFACE, HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"


class _Daemons:
    """The head and this node's raylet, in a Ray that Forge did not start."""

    def __init__(self) -> None:
        from forge.cluster.ray_internals import client

        head, raylet = client.head_and_raylet()
        self._ports = [_host_and_port(head), raylet]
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
_is_silent = False
"""Whether Ray's head has stopped answering, and so counts as gone."""
_is_stuck = False
"""Whether Ray froze, and this process could not leave it."""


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
    try:
        return _connect(mode, undo)
    except (ImportError, AttributeError) as error:
        raise ForgeError(
            f"This Ray lacks a name that Forge uses ({error}). Install {WORKING_RAYS}. "
            "--ray local runs without it."
        ) from None


def _connect(mode: str, undo: contextlib.ExitStack) -> bool:
    global _ray
    if _is_stuck:
        raise ForgeError("Ray froze earlier in this process. Start a new one, or use --ray local.")
    if _is_connected():
        if sys.modules["ray"].util.client.ray.is_connected():
            raise UsageError(
                "This script is connected through ray://. Forge runs on one of the cluster's "
                "nodes: start it there, as with `ray job submit`."
            )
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

    if _is_silent:
        return False
    if isinstance(_ray, _Daemons):
        return ray.is_initialized() and _ray.is_alive(fresh)
    return ray.is_initialized() and (_ray is None or _ray.is_alive())


def wait_for_head() -> None:
    """Wait until the head answers, or count it as gone. A new actor would wait out its timeout."""
    global _is_silent
    from forge.cluster.ray_internals import client

    deadline = time.monotonic() + SILENT_SECONDS
    while is_alive() and not client.nodes():
        _is_silent = time.monotonic() > deadline
        time.sleep(PROBE_SECONDS)


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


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
        from forge.cluster.ray_internals import client
        from forge.cluster.transport import shared_files

        stack.enter_context(client.configured(private.variables))
        client.suit_private_ray(stack)
        shared_files.use_folder(private.shared_folder)
        stack.callback(shared_files.use_folder, None)
        with environment({JOB_VARIABLE: "{}"} if JOB_VARIABLE in os.environ else {}):
            _init(private.address(), stack, **client.PRIVATE_INIT_OPTIONS)
        undo.push(stack.pop_all())


def _leave() -> None:
    global _is_stuck
    from forge.cluster.ray_internals import client

    _is_stuck = not client.shut_down(_ray.stop if isinstance(_ray, PrivateRay) else None)


def _forget() -> None:
    global _ray, _is_silent
    _ray, _is_silent = None, False


def _join(address: str, undo: contextlib.ExitStack) -> None:
    fix = "Set RAY_ADDRESS to the HOST:PORT that `ray start --head` printed."
    if not address or address == "local":
        raise UsageError(f"ray=remote needs the address of a cluster. {fix}")
    if "://" in address:
        raise UsageError(f"Forge runs on one of the cluster's nodes, not through {address}. {fix}")
    from ray.exceptions import RayError

    from forge.cluster.ray_internals import client

    try:
        if address == "auto":
            address = client.auto_address()
        _check_reachable(address)
        _init(address, undo)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise UsageError(f"Cannot join a Ray cluster at {address}: {error}. {fix}") from None


def _check_reachable(address: str) -> None:
    """Check that a gRPC server answers there. Ray itself would go on trying for many minutes."""
    with socket.create_connection(_host_and_port(address), REACH_SECONDS) as server:
        if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            server.sendall(HTTP2_PREFACE)
            if server.recv(4)[3:] != HTTP2_SETTINGS:
                raise ValueError("something else listens on that port")


def _host_and_port(address: str) -> tuple[str, int]:
    parts = urllib.parse.urlsplit(f"//{address}")
    if parts.hostname is None or parts.port is None:
        raise ValueError("it is not HOST:PORT")
    return parts.hostname, parts.port


def _init(address: str, undo: contextlib.ExitStack, **options: Any) -> None:
    """`ray.init`, after which the signal handlers and `breakpoint()` are put back."""
    import ray

    undo.callback(_leave)
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    try:
        with environment({name: os.environ.get(name, unset) for name, unset in KEPT.items()}):
            ray.init(address, logging_level=logging.ERROR, **options)
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)
