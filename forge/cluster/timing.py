"""Split each role's time into running and waiting."""

import functools
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class _Thread(threading.local):
    waited = 0.0
    """The seconds that this thread has spent in Ascend."""


_thread = _Thread()


class _Clock:
    def __init__(self) -> None:
        self.taken_at = perf_counter()
        self.running = 0.0
        self.entered_at: float | None = None
        """The `_busy_time` at which the timed call under way began."""


def _busy_time() -> float:
    """A clock that stands still while this thread waits."""
    return perf_counter() - _thread.waited


def _clock(role: Any) -> _Clock:
    try:
        return role._runtime_clock
    except AttributeError:
        return vars(role).setdefault("_runtime_clock", _Clock())


def runtime(method: Method) -> Method:
    """A decorator that counts a role's method toward the metric `time/ROLE/running`.

    Its waits in an `Ascend` are left out.
    """

    @functools.wraps(method)
    def timed(role: Any, *args: Any, **kwargs: Any) -> Any:
        clock = _clock(role)
        if clock.entered_at is not None:
            return method(role, *args, **kwargs)
        clock.entered_at = _busy_time()
        try:
            return method(role, *args, **kwargs)
        finally:
            clock.running += _busy_time() - clock.entered_at
            clock.entered_at = None

    return cast(Method, timed)


def waits(method: Method) -> Method:
    """Count a method's time as waiting for every role that is running in this thread."""

    @functools.wraps(method)
    def timed(*args: Any, **kwargs: Any) -> Any:
        before = _busy_time()
        try:
            return method(*args, **kwargs)
        finally:
            # Assigned, not added: this wait already covers those nested in it.
            _thread.waited = perf_counter() - before

    return cast(Method, timed)


def take_times(role: Any) -> tuple[float, float]:
    """Seconds of running and of waiting since the last take, or since the first timed call."""
    clock, now = _clock(role), perf_counter()
    running, elapsed = clock.running, now - clock.taken_at
    if clock.entered_at is not None:
        running += now - _thread.waited - clock.entered_at
        clock.entered_at = now - _thread.waited
    clock.running, clock.taken_at = 0.0, now
    running = min(max(running, 0.0), elapsed)
    return running, elapsed - running
