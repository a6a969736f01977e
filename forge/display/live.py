"""Connects a loop that plays ticks, in training or not, to the viewer."""

import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from forge.display.camera import Camera, Inspect
from forge.display.controls import SPEED_OF_TURNS, Controls
from forge.display.frames import Frame
from forge.display.seat import Seat
from forge.display.server import Viewer
from forge.envs.base import Env
from forge.spaces import Table

_FRAME_SECONDS = 1 / 70  # a little faster than a screen
_PATIENCE = 0.05


class LiveFeed:
    """Shows a camera's frames at `url`. While a page is open, `on_tick` keeps to its pace.

    With no page open it returns at once, or with `needs_page` waits for one. It never waits
    while `stopping()` is true, so that a paused loop can still end on a signal.
    `note()` gives the line under the page's title, for each frame that is sent.
    """

    def __init__(
        self,
        camera: Camera,
        port: int | None = None,
        needs_page: bool = False,
        stopping: Callable[[], bool] = lambda: False,
        note: Callable[[], str] = lambda: "",
        seat: Seat | None = None,
    ) -> None:
        self.camera, self.seat, self.controls = camera, seat, Controls(seat)
        self._viewer = Viewer(self.controls, port)
        self.url = self._viewer.url
        self._needs_page, self._stopping = needs_page, stopping
        self._note, self._last_note = note, ""
        self._last_shown: float | None = None

    def on_tick(
        self,
        env: Env,
        population: np.ndarray,
        actions: Sequence[Table],
        inspect: Inspect,
        last: bool = False,
    ) -> None:
        """Call after every tick, with its `actions`, and with each slot's `population` after it."""
        if self._is_free():
            self.camera.skip(env)
            return
        ending = self.camera.count(env, population, actions)
        if ending and self.seat:
            self.seat.end_episode()
        if ending and (self.controls.speed or self.controls.paused):
            self._show(env, ending)
            self.controls.hold()
            while not self._may_go_on():
                pass
        self.offer(env, inspect, last)

    def offer(self, env: Env, inspect: Inspect, last: bool = False) -> None:
        """Show the world as the camera has it, and wait for the next tick's turn.

        `inspect` is called only for the frames that are sent. At speed some are left out, but
        never the `last`.
        """
        if self.seat:
            self.seat.look(env)
        due = self._last_shown is None or time.monotonic() - self._last_shown >= _FRAME_SECONDS
        if shown := due or last:
            self._show(env, self.camera.shoot(env, inspect))
        while not ((last and self.controls.pages) or self._may_go_on()):
            if not shown:
                self._show(env, self.camera.shoot(env, inspect))
                shown = True

    def close(self) -> None:
        """Tell the pages why it ends, going by the exception that is on its way out, if any."""
        error = sys.exception()
        if isinstance(error, Exception):
            self._viewer.close("failed")
        else:
            self._viewer.close("stopped" if error or self._stopping() else "finished")

    def _is_free(self) -> bool:
        unwatched = not (self.controls.pages or self._needs_page)
        return unwatched or self._viewer.closed or self._stopping()

    def _may_go_on(self) -> bool:
        return self._is_free() or self.controls.take_turn(_PATIENCE)

    def _show(self, env: Env, frame: Frame) -> None:
        viewer, seat = self._viewer, self.seat
        if self._last_shown is None:
            viewer.tell("setup", self.camera.setup(env) | {"seat": seat and seat.slot})
            if frame.has_turns and self._needs_page and not self.controls.is_speed_chosen:
                self.controls.speed = SPEED_OF_TURNS
                viewer.tell_controls()
        if (note := self._note()) != self._last_note:
            viewer.tell("note", note)
        viewer.tell("frame", frame.as_json() | {"seat": seat and seat.describe()})
        self._last_shown, self._last_note = time.monotonic(), note
