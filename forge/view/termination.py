"""Makes SIGTERM end a command in good order."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_EXIT_CODE = 128 + signal.SIGTERM
_GRACE_SECONDS = 5


@contextlib.contextmanager
def ending_on_sigterm() -> Iterator[None]:
    """Enter it before any environment draws: SDL swallows a SIGTERM that has no handler yet."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # An environment may catch the exit, or hang as it closes.
    last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [_EXIT_CODE])

    def end(number: int, frame: Any) -> None:
        if last_resort.ident is None:
            last_resort.start()
            raise SystemExit(_EXIT_CODE)

    previous = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        last_resort.cancel()
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
