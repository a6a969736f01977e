"""When training stops: at a budget, or at a signal."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from forge.config.fields import BUDGETS, DEFAULT_SECONDS, Config

log = logging.getLogger(__name__)


def progress(config: Config, **spent: float) -> float:
    """The largest share of any budget that is spent. `spent` has an entry for each budget."""
    given = {name: getattr(config, name) for name in BUDGETS if getattr(config, name) is not None}
    return max(
        spent[name] / budget for name, budget in (given or {"seconds": DEFAULT_SECONDS}).items()
    )


class Signals:
    """Turns Ctrl-C and SIGTERM into a request to stop. A second Ctrl-C exits at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_deferring = False

    def forget_old(self) -> None:
        """A signal that has been raised for is over once training goes on."""
        if not self._is_deferring:
            self.received = None

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Hold signals back during a block, and raise for one that came when it ends."""
        self.received, self._is_deferring = None, True
        on_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            self._is_deferring = False
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received is not None:
            raise SystemExit(128 + self.received)

    def _receive(self, number: int, frame: Any) -> None:
        if self.received is not None and number == signal.SIGINT:
            os.write(2, b"\n" if os.isatty(2) else b"")  # for the shell's prompt
            os._exit(128 + number)
        if self.received is None:
            self.received = number
            log.warning("Finishing this update and saving. Ctrl-C again exits at once.")
