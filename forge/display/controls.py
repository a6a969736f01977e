"""Pause, step and speed: set by the pages, obeyed by whoever plays."""

import threading
import time
from typing import Any

SPEED = 8
"""Ticks per second at first."""


class Controls:
    """Shared by the server's thread and the playing one. A speed of 0 has no limit."""

    def __init__(self) -> None:
        self.pages, self.paused, self.speed = 0, False, float(SPEED)
        self._steps, self._last_turn = 0, 0.0
        self._changed = threading.Condition()

    def add_pages(self, count: int) -> None:
        with self._changed:
            self.pages += count
            self._changed.notify_all()

    def obey(self, order: Any) -> None:
        """Follow a page's message. Anything that is not an order is ignored."""
        with self._changed:
            match order:
                case {"paused": bool(paused)}:
                    self.paused, self._steps = paused, 0
                case {"step": 1}:
                    self.paused, self._steps = True, self._steps + 1
                case {"speed": int(speed) | float(speed)} if 0 <= speed <= 1000:
                    self.speed = float(speed)
            self._changed.notify_all()

    def take_turn(self, patience: float) -> bool:
        """Whether the next tick may be played. If not, wait up to `patience` seconds first."""
        with self._changed:
            now = time.monotonic()
            due = self._last_turn + (1 / self.speed if self.speed else 0)
            if self._steps:
                self._steps -= 1
                return True
            if self.paused or not self.pages:
                self._changed.wait(patience)
            elif now < due:
                self._changed.wait(min(patience, due - now))
            else:
                # Counting from the due time keeps the rate exact, unless play has fallen behind.
                self._last_turn = due if now - due < patience else now
                return True
            return False
