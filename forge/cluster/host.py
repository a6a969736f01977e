"""The worker's side of a call: the Ray actor that holds one disciple.

Arguments and replies cross as pickles of our own, so that the driver's path is in place before
anything is imported, and so that an exception keeps its type.
"""

import contextlib
import os
import pickle
import traceback
from typing import Any

import ray

from forge import generators
from forge.cluster.calls import Lost
from forge.cluster.ray_internals.client import session_folder
from forge.cluster.transport.pipes import answer_calls
from forge.cluster.transport.shared_files import Packed, load, pack
from forge.cluster.transport.shipping import Setup
from forge.errors import exited
from forge.garbage import collector_paused
from forge.machine import schedule_as_batch


class WorkerTraceback(Exception):
    """The cause of an exception that is raised again in the caller: where it first happened."""


class Host:
    """The actor. `build`, `call`, `add` and `pid` are the entries that a message can name."""

    def __init__(self) -> None:
        self._target: Any = None
        self._broken: Packed | None = None

    def run(self, message: bytes, stored: Any = None) -> Any:
        """The reply to a message. One method serves all entries, as Ray charges by the argument.

        `stored` is the entry's first argument, where that comes through the object store. A large
        reply goes into the caller's file at `path`. A held one stays on this node.
        """
        entry, args, hold, path = pickle.loads(message)
        if self._broken is not None:
            return self._broken
        try:
            value = getattr(self, entry)(*args if stored is None else (stored, *args))
            reply = pack((value, None), None if hold else path)
        except (Exception, SystemExit) as error:
            if hasattr(error, "ray_terminate_msg"):
                raise  # Ray ends a worker this way on SIGTERM, and the caller then replaces it.
            reply = _pack_error(exited(error) if isinstance(error, SystemExit) else error)
            self._broken = reply if entry == "build" else None
            return reply
        # A reference inside a list reaches the caller without its value.
        return [ray.put(reply)] if hold else reply

    def serve(self, path: str) -> None:
        """Take calls of `run` from pipes."""
        answer_calls(path, self.run)

    @collector_paused()
    def build(self, setup: Setup, recipe: Packed, seed: int | None) -> None:
        setup.apply(session_folder())
        schedule_as_batch()
        factory, arguments = load(recipe)
        if seed is not None:
            generators.seed(seed)
        self._target = factory(*arguments)

    def call(self, shared: Packed, own: Packed, method: str) -> Any:
        return getattr(self._target, method)(*load(shared), *load(own))

    def add(self, held: list[Any], add: Packed) -> Any:
        try:
            replies = ray.get(held)
        except ray.exceptions.RayError:
            raise Lost("A worker's result was lost on its way into a sum.") from None
        return load(add)([unpack(reply)[0] for reply in replies])

    def pid(self) -> int:
        return os.getpid()


def unpack(reply: Any) -> tuple[Any, BaseException | None]:
    """The value or the error in a reply. For a held value, a reference to it."""
    if isinstance(reply, list):
        return reply[0], None
    value, failure = load(reply)
    if failure is None:
        return value, None
    packed, summary, text = failure
    try:
        error = load(packed)
    except Exception:  # no form of it could be pickled, or its class is unknown here
        error = RuntimeError(summary)
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return None, error


def _pack_error(error: Exception) -> Packed:
    """A reply with the error, in the most faithful form that survives pickling."""
    summary, text = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
    for form in error, _Rebuilt(error, error.args, vars(error)), _Rebuilt(error, (str(error),), {}):
        with contextlib.suppress(Exception):
            if str(load(packed := pack(form))) == str(error):
                return pack((None, (packed, summary, text)))
    return pack((None, (b"", summary, text)))


class _Rebuilt:
    """Unpickles as an exception, without its constructor: that may take other arguments."""

    def __init__(self, error: Exception, args: tuple, attributes: dict[str, Any]) -> None:
        self._recipe = (type(error).__new__, (type(error), *args), attributes)

    def __reduce__(self) -> tuple:
        return self._recipe
