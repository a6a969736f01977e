"""Split each role's time into running and waiting."""

import functools
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class _Thread(threading.local):
    def __init__(self) -> None:
        # Seconds spent in Ascend so far; in a list, so that other threads can read it.
        self.waited = [0.0]


_thread = _Thread()


class _Clock:
    def __init__(self) -> None:
        self.taken_at = perf_counter()
        self.running = 0.0
        self.waited: list[float] | None = None  # of the thread that runs the role now
        self.entered_at = 0.0  # on a scale that stands still while that thread waits


def _clock(role: Any) -> _Clock:
    try:
        return role._runtime_clock
    except AttributeError:
        return vars(role).setdefault("_runtime_clock", _Clock())


def runtime(method: Method) -> Method:
    """Count a method's time, less its waits in Ascend, as its object's running time."""

    @functools.wraps(method)
    def timed(role: Any, *args: Any, **kwargs: Any) -> Any:
        clock = _clock(role)
        if clock.waited is not None:
            return method(role, *args, **kwargs)
        waited = _thread.waited
        clock.entered_at = perf_counter() - waited[0]
        clock.waited = waited
        try:
            return method(role, *args, **kwargs)
        finally:
            clock.waited = None
            clock.running += perf_counter() - waited[0] - clock.entered_at

    return cast(Method, timed)


def waits(method: Method) -> Method:
    """Count a method's time as waiting for every role that is running in this thread."""

    @functools.wraps(method)
    def timed(*args: Any, **kwargs: Any) -> Any:
        waited = _thread.waited
        before, start = waited[0], perf_counter()
        try:
            return method(*args, **kwargs)
        finally:
            # Assigned, not added: this wait already covers those nested in it.
            waited[0] = before + perf_counter() - start

    return cast(Method, timed)


def take_times(role: Any) -> tuple[float, float]:
    """Seconds of running and of waiting since the last take, or since the first timed call."""
    clock, now = _clock(role), perf_counter()
    running, elapsed = clock.running, now - clock.taken_at
    if (waited := clock.waited) is not None:
        running += now - waited[0] - clock.entered_at
        clock.entered_at = now - waited[0]
    clock.running, clock.taken_at = 0.0, now
    running = min(max(running, 0.0), elapsed)
    return running, elapsed - running
