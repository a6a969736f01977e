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

from forge.cluster import generators, parcels
from forge.cluster.calls import Lost
from forge.cluster.parcels import Parcel, pack
from forge.cluster.shipping import Setup
from forge.garbage import collector_paused


class WorkerTraceback(Exception):
    """The cause of an exception that is raised again in the caller: where it first happened."""


class Host:
    def __init__(self) -> None:
        self._target: Any = None
        self._broken: Parcel | None = None

    def run(self, message: bytes, stored: Any = None) -> Any:
        """The one remote method, since Ray charges by the argument.

        `stored` is the entry's first argument, where that comes through the object store. A large
        reply goes into the caller's file at `path`. A held one stays on this node.
        """
        entry, args, hold, path = pickle.loads(message)
        if self._broken is not None:
            return self._broken
        try:
            value = getattr(self, entry)(*args if stored is None else (stored, *args))
            reply = pack((value, None), None if hold else path)
        except Exception as error:
            reply = _pack_error(error)
            self._broken = reply if entry == "build" else None
            return reply
        # A reference inside a list reaches the caller without its value.
        return [ray.put(reply)] if hold else reply

    @collector_paused()
    def build(self, setup: Setup, recipe: Parcel, seed: int | None) -> None:
        setup.apply(ray._private.worker.global_worker.node.get_session_dir_path())
        factory, arguments = parcels.load(recipe)
        if seed is not None:
            generators.seed(seed)
        self._target = factory(*arguments)

    def call(self, shared: Parcel, own: Parcel, method: str) -> Any:
        return getattr(self._target, method)(*parcels.load(shared), *parcels.load(own))

    def add(self, held: list[Any], add: Parcel) -> Any:
        try:
            replies = ray.get(held)
        except ray.exceptions.RayError:
            raise Lost("A worker's result was lost on its way into a sum.") from None
        return parcels.load(add)([unpack(reply)[0] for reply in replies])

    def pid(self) -> int:
        return os.getpid()


def unpack(reply: Any) -> tuple[Any, BaseException | None]:
    """The value or the error in a reply. For a held value, a reference to it."""
    if isinstance(reply, list):
        return reply[0], None
    value, failure = parcels.load(reply)
    if failure is None:
        return value, None
    forms, summary, text = failure
    error: BaseException = RuntimeError(summary)
    for form in forms:
        with contextlib.suppress(Exception):
            error = parcels.load(form)
            break
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return None, error


def _pack_error(error: Exception) -> Parcel:
    """The error in each form that survives pickling, the most faithful first."""
    forms = []
    for form in (
        error,
        _Rebuilt(error, error.args, vars(error)),
        _Rebuilt(error, (str(error),), {}),
    ):
        with contextlib.suppress(Exception):
            if str(parcels.load(packed := pack(form))) == str(error):
                forms.append(packed)
    summary = f"{type(error).__name__}: {error}"
    return pack((None, (forms, summary, "".join(traceback.format_exception(error)))))


class _Rebuilt:
    """Unpickles as an exception, without its constructor: that may take other arguments."""

    def __init__(self, error: Exception, args: tuple, attributes: dict[str, Any]) -> None:
        self._recipe = (_new_error, (type(error), args), attributes)

    def __reduce__(self) -> tuple:
        return self._recipe


def _new_error(kind: type[Exception], args: tuple) -> Exception:
    return kind.__new__(kind, *args)
