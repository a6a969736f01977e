"""Forks a private Ray's workers from one process that has done their imports.

They start at once and share those pages. The raylet runs this file as a script in a worker's
place, so it imports only what is quick.
"""

import contextlib
import gc
import marshal
import os
import signal
import socket
import sys

# Ray imports these in every worker, where they are installed: a third of its start.
RAYS_LATE_IMPORTS = ("ray._common.pydantic_compat", "starlette.datastructures")


def serve(listener: socket.socket, modules: list[str]) -> None:
    """Import `modules`, and fork a worker for each caller. Returns only in such a worker."""
    for name in modules:
        __import__(name)
    for name in RAYS_LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            __import__(name)
    if registry := sys.modules.get("numba.core.registry"):
        registry.cpu_target.target_context.refresh()  # or each worker does, on its first call
    gc.freeze()  # the collector would write to every shared page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no zombies
    while True:
        caller, _ = listener.accept()
        with caller, caller.makefile("rb") as stream, contextlib.suppress(OSError, EOFError):
            command, variables = marshal.load(stream)
            if not os.fork():
                listener.close()
                with contextlib.suppress(OSError):
                    caller.sendall(b"!")
                break
    _become_worker(command, variables)


def _become_worker(command: list[str], variables: dict[str, str]) -> None:
    os.setpgid(0, 0)  # the raylet ends a worker's whole group
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ.update(variables)
    sys.argv = command
    # Python's own generator is seeded anew by a fork. These are not.
    for name in ("numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()
    gc.enable()


def _ask(address: str, command: list[str]) -> None:
    """Have the fork server run `command`, the arguments of `python`. Without one, run it here."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        server.sendall(marshal.dumps((command, dict(os.environ))))
        if server.recv(1):
            return
    os.execv(sys.executable, [sys.executable, *command])


if __name__ == "__main__":
    # The flag is for Ray's setup_worker.py, in whose place this stands.
    _ask(sys.argv[1], [word for word in sys.argv[2:] if not word.startswith("--language=")])
