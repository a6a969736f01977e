"""The pace of play, which the pages set and the playing thread obeys."""

import threading
import time
from typing import Any

from forge.display.seat import Seat

SPEED, PLAYING_SPEED, SPEED_OF_TURNS = 8.0, 4.0, 2.0
"""Ticks per second at first."""
_HOLD_SECONDS, _HOLD_TICKS = 1.5, 12
"""An episode's last position stays for the shorter of these. `page/sources.js` does the same."""


class Controls:
    """Pause, step and speed, of which 0 is full speed. With a `seat`, play also waits for that."""

    def __init__(self, seat: Seat | None = None) -> None:
        self.pages, self.paused, self.seat = 0, False, seat
        self.speed = SPEED if seat is None else PLAYING_SPEED
        self.is_speed_chosen = False
        self._steps, self._last_turn = 0, 0.0
        self._changed = threading.Condition()

    def describe(self) -> dict[str, Any]:
        return {"paused": self.paused, "speed": self.speed} | (
            self.seat.controls if self.seat else {}
        )

    def add_pages(self, count: int) -> None:
        with self._changed:
            self.pages += count
        self.obey({"release": True})  # a page that has gone cannot say that its key came up

    def obey(self, order: Any) -> None:
        """Follow a page's message. Anything that is not an order is ignored."""
        with self._changed:
            match order:
                case {"paused": bool(paused)}:
                    self.paused, self._steps = paused, 0
                case {"step": 1}:
                    self.paused, self._steps = True, self._steps + 1
                case {"speed": int(speed) | float(speed)} if speed == 0 or 0.1 <= speed <= 1000:
                    self.speed, self.is_speed_chosen = float(speed), True
                case {"press": _} if self.paused:
                    pass  # it would be played long after the key
                case _ if self.seat:
                    self.seat.obey(order)
            self._changed.notify_all()

    def hold(self) -> None:
        """Put the next turn off for a moment."""
        with self._changed:
            if self.speed:
                self._last_turn = time.monotonic() + min(_HOLD_SECONDS, _HOLD_TICKS / self.speed)

    def take_turn(self, patience: float) -> bool:
        """Whether the next tick may be played. If not, wait up to `patience` seconds first."""
        with self._changed:
            now = time.monotonic()
            due = self._last_turn + (1 / self.speed if self.speed else 0)
            is_awaited = self.seat is not None and not self.seat.is_ready
            if self._steps and not is_awaited:
                self._steps -= 1
                return True
            if self.paused or is_awaited or not self.pages:
                self._changed.wait(patience)
            elif self.seat and self.seat.is_urgent:
                self._last_turn = now
                return True
            elif now < due:
                self._changed.wait(min(patience, due - now))
            else:
                # Counting from the due time keeps the rate exact, unless play has fallen behind.
                self._last_turn = due if now - due < patience else now
                return True
            return False
