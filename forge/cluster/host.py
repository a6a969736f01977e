"""The worker's side of a call: the Ray actor that holds one disciple.

Arguments and replies cross as pickles of our own, so that the driver's path is in place before
anything is imported, and so that an exception keeps its type.
"""

import contextlib
import os
import pickle
import traceback
from collections.abc import Callable
from typing import Any

import ray

from forge.cluster import generators
from forge.cluster.calls import Lost
from forge.cluster.shipping import Setup, dumps


class WorkerTraceback(Exception):
    """The cause of an exception that is raised again in the caller: where it first happened."""


class Host:
    def __init__(self) -> None:
        self._target: Any = None
        self._broken: bytes | None = None

    def build(self, setup: Setup, recipe: bytes, seed: int | None) -> bytes:
        try:
            setup.apply(ray._private.worker.global_worker.node.get_session_dir_path())
            factory, arguments = pickle.loads(recipe)
            if seed is not None:
                generators.seed(seed)
            self._target = factory(*arguments)
        except Exception as error:
            self._broken = _pack_error(error)
        return self.pid()

    def call(self, method: str, shared: bytes, own: bytes, hold: bool) -> Any:
        def work() -> Any:
            return getattr(self._target, method)(*pickle.loads(shared), *pickle.loads(own))

        return self._broken or _reply(work, hold)

    def add(self, add: bytes, held: list[Any], hold: bool) -> Any:
        try:
            replies = ray.get(held)
        except ray.exceptions.RayError:
            return _pack_error(Lost("A worker's result was lost on its way into a sum."))
        return _reply(lambda: pickle.loads(add)([unpack(reply)[0] for reply in replies]), hold)

    def pid(self) -> bytes:
        return _reply(os.getpid, hold=False)


def unpack(reply: Any) -> tuple[Any, BaseException | None]:
    """The value or the error in a reply. For a held value, a reference to it."""
    if isinstance(reply, list):
        return reply[0], None
    value, failure = pickle.loads(reply)
    if failure is None:
        return value, None
    forms, summary, text = failure
    error: BaseException = RuntimeError(summary)
    for form in forms:
        with contextlib.suppress(Exception):
            error = pickle.loads(form)
            break
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return None, error


def _reply(work: Callable[[], Any], hold: bool) -> Any:
    try:
        reply = dumps((work(), None))
    except Exception as error:
        return _pack_error(error)
    # A reference inside a list reaches the caller without its value.
    return [ray.put(reply)] if hold else reply


def _pack_error(error: Exception) -> bytes:
    """The error in each form that survives pickling, the most faithful first."""
    forms = []
    for form in (
        error,
        _Rebuilt(error, error.args, vars(error)),
        _Rebuilt(error, (str(error),), {}),
    ):
        with contextlib.suppress(Exception):
            if str(pickle.loads(packed := dumps(form))) == str(error):
                forms.append(packed)
    summary = f"{type(error).__name__}: {error}"
    return dumps((None, (forms, summary, "".join(traceback.format_exception(error)))))


class _Rebuilt:
    """Unpickles as an exception, without its constructor: that may take other arguments."""

    def __init__(self, error: Exception, args: tuple, attributes: dict[str, Any]) -> None:
        self._recipe = (_new_error, (type(error), args), attributes)

    def __reduce__(self) -> tuple:
        return self._recipe


def _new_error(kind: type[Exception], args: tuple) -> Exception:
    return kind.__new__(kind, *args)
