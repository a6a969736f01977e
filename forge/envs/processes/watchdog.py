"""Get out of a call that hangs."""

import contextlib
import faulthandler
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType

from forge.envs.checks.validate import own_line

_STDERR = 2
_LOOKS = 4
"""How often the stack is looked at within the shortest limit."""


class Hung(BaseException):
    """Not an Exception, so that the environment's own handlers let it through."""

    def __init__(self, seconds: float, where: str) -> None:
        super().__init__(seconds, where)
        self.seconds, self.where = seconds, where

    def __str__(self) -> str:
        return f"a call has not returned in {self.seconds:g} s, at {self.where}"


@contextlib.contextmanager
def patience(limits: Mapping[str, float]) -> Iterator[None]:
    """Raise `Hung` when one call of a function with one of these names outlasts its seconds.

    Only the main thread can be interrupted. Compiled code that ignores signals ends the process,
    with its stack, after the longest limit.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # The timers hold no more than this.
    period, longest = min(min(limits.values()) / _LOOKS, 1e6), min(max(limits.values()), 1e6)
    began: dict[FrameType, float] = {}

    def look(number: int, innermost: FrameType | None) -> None:
        faulthandler.dump_traceback_later(period + longest, file=_STDERR, exit=True)
        frames, now = [frame for frame, _ in traceback.walk_stack(innermost)], time.monotonic()
        if any("numba/core" in frame.f_code.co_filename for frame in frames):
            return began.clear()  # compiling is no hang
        for frame in frames:
            name = frame.f_code.co_name
            if name in limits and now - began.setdefault(frame, now - period) >= limits[name]:
                began.clear()  # to leave time for cleaning up
                raise Hung(limits[name], own_line(traceback.extract_stack(innermost)))

    handler = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, period, period)
    faulthandler.dump_traceback_later(period + longest, file=_STDERR, exit=True)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGALRM, handler)
