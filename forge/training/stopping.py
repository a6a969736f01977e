"""How training stops at a signal."""

import contextlib
import itertools
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from forge.envs.compiled.faults import STOPWATCH

HANG_SECONDS, _LOOKS = 10.0, 10
_SLOW = ("numba", "torch", "ray")
"""Packages in which a long call, such as compiling, is no hang."""

log = logging.getLogger(__name__)


class Signals:
    """Turns Ctrl-C and SIGTERM into a request to stop. A second Ctrl-C stops at once.

    If the user's code hangs, the first signal stops it too, after HANG_SECONDS.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_deferring = self._hangs = False

    def forget_old(self) -> None:
        """Forget a signal that ended an earlier `deferred` block."""
        if not self._is_deferring:
            self.received = None

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Hold signals back during a block, and raise for one that came when it ends."""
        self.received, self._is_deferring, self._hangs = None, True, False
        self._over = threading.Event()
        on_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            self._over.set()
            self._is_deferring = STOPWATCH.is_hurried = False
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)
        self._raise()

    def _raise(self) -> None:
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received is not None:
            raise SystemExit(128 + self.received)

    def _receive(self, number: int, frame: Any) -> None:
        if self.received is None:
            self.received, STOPWATCH.is_hurried = number, True
            log.warning("Finishing this update and saving. Ctrl-C again stops at once.")
            threading.Thread(target=self._watch, args=[self._over], daemon=True).start()
        elif number == signal.SIGINT:
            for one in _users_frames(frame)[:1]:
                code = one.f_code
                log.error(f"Stopped in {code.co_name}, at {code.co_filename}, line {one.f_lineno}.")
            if _is_a_command(frame) and not self._hangs:
                os.write(2, b"\n" if os.isatty(2) else b"")  # for the shell's prompt
                os._exit(128 + number)
            self._hangs = False
            self._raise()

    def _watch(self, over: threading.Event) -> None:
        """Interrupt the main thread if it stays in one call of the user's code."""
        main, last, looks = threading.main_thread().ident or 0, None, 0
        while not over.wait(HANG_SECONDS / _LOOKS):
            call = _users_frames(sys._current_frames().get(main))[-1:]
            looks, last = looks + 1 if call and call == last else 0, call
            if looks >= _LOOKS and not over.is_set():
                self._hangs = True
                return signal.pthread_kill(main, signal.SIGINT)


def _users_frames(innermost: Any) -> list[FrameType]:
    """The frames of the user's code that Forge waits for, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(innermost))
    outside = itertools.takewhile(lambda one: _package(one) != "forge", frames)
    found = [one for one in outside if _package(one) not in sys.stdlib_module_names]
    return [] if found and _package(found[-1]) in _SLOW else found


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__")).split(".")[0]


def _is_a_command(innermost: Any) -> bool:
    """Whether the process is Forge's to end. A notebook's kernel or a user's program is not."""
    modules = (one.f_globals.get("__name__") for one, _ in traceback.walk_stack(innermost))
    return "forge.cli" in modules and not hasattr(sys, "ps1")
