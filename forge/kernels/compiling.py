"""The time that this process spends on compiling, which a run's clock leaves out."""

import sys

from numba.core import event


class _Notice(event.Listener):
    is_wanted = is_given = False

    def on_start(self, _: event.Event) -> None:
        if self.is_wanted and not self.is_given:
            self.is_given = True
            print("Compiling. This is kept for later runs, and not counted.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


_clock, _notice, _taken = event.TimingListener(), _Notice(), 0.0
event.register("numba:compiler_lock", _clock)  # numba also holds it to load from the cache
event.register("numba:compile", _notice)


def take_seconds() -> float:
    """The seconds of compiling since the last call."""
    global _taken
    before, _taken = _taken, _clock.duration if _clock.done else 0.0
    return _taken - before


def announce() -> None:
    """Have this process print one line when it first compiles."""
    _notice.is_wanted = True
