"""The time that this process spends on compiling, which a run's clock leaves out."""

import sys
import time

from numba.core import event


class _Clock(event.Listener):
    """Numba holds one lock while it compiles or loads from its cache, and may take it again."""

    seconds, depth, began = 0.0, 0, 0.0

    def on_start(self, _: event.Event) -> None:
        self.began = self.began if self.depth else time.perf_counter()
        self.depth += 1

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        self.seconds += 0 if self.depth else time.perf_counter() - self.began


class _Notice(event.Listener):
    is_wanted = is_given = False

    def on_start(self, _: event.Event) -> None:
        if self.is_wanted and not self.is_given:
            self.is_given = True
            print("Compiling. This is kept for later runs, and not counted.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


_clock, _notice = _Clock(), _Notice()
event.register("numba:compiler_lock", _clock)
event.register("numba:compile", _notice)


def take_seconds() -> float:
    """Since the last take."""
    seconds, _clock.seconds = _clock.seconds, 0.0
    return seconds


def announce() -> None:
    """Have this process say so, once, if it must compile."""
    _notice.is_wanted = True
