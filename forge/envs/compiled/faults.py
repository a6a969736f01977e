"""The record that checked rules leave when they stop, and the stopwatch for endless loops.

The code that `reporting` emits writes `RECORD`. This module loads without numba.
"""

import math
import threading
import time

import numpy as np

KIND, VALUE, LIMIT, DEPTH, FUEL, VISITS, POLL, TRACE = range(8)
"""The cells of `RECORD`. From `TRACE` on lie `DEPTH` sites: lines under way, innermost first.
`FUEL` counts the turns of loops down to the next call of `POLL`. `VISITS` counts opened worlds."""
DEEPEST = 32
RECORD = np.zeros(TRACE + DEEPEST + 1, np.int64)
INDEX, ZERO, WHOLE, FLOAT, TOO_LARGE, BELOW_ZERO = range(1, 7)
"""The kinds. For `WHOLE` and `FLOAT`, `LIMIT` is the stored type's bits, negative if signed."""
HURRIED_SECONDS = 1.0
_cells = RECORD.data  # quicker than numpy for one cell


class Stuck(Exception):
    """A rule has outlasted its time."""


class _Stopwatch(threading.local):
    """Times one world's turn. It counts processor time, so a debugger or Ctrl-Z costs nothing."""

    def __init__(self) -> None:
        self.limit, self._visit = 0.0, -1
        self._began: float | None = None
        self.is_hurried = False
        """Set while a signal waits for the update to end."""

    def start(self) -> None:
        self._began = time.thread_time()

    def stop(self) -> None:
        self._began = None

    def is_late(self, seconds: float) -> bool:
        return self._began is not None and time.thread_time() - self._began > seconds

    def poll(self) -> None:
        """Loops in compiled rules call this now and then, which also lets signal handlers run."""
        if self._visit != _cells[VISITS]:
            self._visit, self._began = _cells[VISITS], None
        elif self._began is None:
            self.start()
        self.enforce()

    def enforce(self) -> None:
        """Raise `Stuck` if the world that has its turn is past its time."""
        if self.is_hurried and self.is_late(HURRIED_SECONDS):
            raise Stuck("A signal stopped it. Does the loop ever end?")
        if self.is_late(self.limit):
            raise Stuck(
                f"One world has run for {self.limit:g} s in one tick. Does the loop ever end? "
                "If it is only slow, raise the class's max_tick_seconds."
            )


STOPWATCH = _Stopwatch()
_poll = STOPWATCH.poll
RECORD[POLL] = id(_poll)


def clear() -> None:
    _cells[KIND] = _cells[DEPTH] = 0


def sites() -> list[int]:
    return RECORD[TRACE : TRACE + _cells[DEPTH]].tolist()


def found() -> Exception | None:
    """The exception for the check that has failed since `clear`, if one has."""
    if not (kind := _cells[KIND]):
        return None
    value, limit = _cells[VALUE], _cells[LIMIT]
    if kind in (WHOLE, FLOAT):
        number = RECORD.view(np.float64)[VALUE].item() if kind == FLOAT else value
        return misfit(number, np.dtype(f"{'int' if limit < 0 else 'uint'}{abs(limit)}"))
    return {
        INDEX: IndexError(f"index {value} is out of bounds for an axis of size {limit}"),
        ZERO: ZeroDivisionError("division by zero"),
        TOO_LARGE: OverflowError("The result does not fit int64"),
        BELOW_ZERO: OverflowError(
            "Unsigned numbers give a result below zero. Declare them signed, or use np.int64()"
        ),
    }[kind]


def misfit(value: float, dtype: np.dtype) -> Exception:
    """The exception for a value that an integer dtype cannot hold."""
    if not math.isfinite(value):
        return ValueError(f"{value} cannot become a whole number")
    if not float(value).is_integer():
        return ValueError(
            f"{dtype} holds whole numbers, not {value}. Declare it as 0.0 or float, or use int()"
        )
    limits = np.iinfo(dtype)
    return OverflowError(
        f"{dtype} holds {limits.min} to {limits.max}, not {int(value)}. Declare a wider type"
    )
