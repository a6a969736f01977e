"""Keeps Python's garbage collector out of start-up."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turn the collector off for a block.

    Importing torch and numba makes many lasting objects, and scanning them takes a quarter of the
    time.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation unscanned, but would thaw what the user froze.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        gc.enable()
