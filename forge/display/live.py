"""Connects a loop that plays ticks, in training or not, to the viewer."""

import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from forge.display.frames import Camera, Inspect
from forge.display.server import Viewer
from forge.envs.base import Env

_FRAME_SECONDS = 1 / 70  # a little faster than a screen
_PATIENCE = 0.05


class LiveFeed:
    """Shows world 0 at `url`. While a page is open, `on_tick` keeps the loop to its pace.

    With no page open it returns at once, or with `needs_page` waits for one. It never waits
    while `stopping()` is true, so that a paused loop can still end on a signal.
    `note()` gives the line under the page's title, for each frame that is sent.
    """

    def __init__(
        self,
        names: Sequence[str],
        title: str,
        port: int | None = None,
        needs_page: bool = False,
        stopping: Callable[[], bool] = lambda: False,
        note: Callable[[], str] = lambda: "",
    ) -> None:
        self._viewer, self.camera = Viewer(port), Camera(names, title)
        self.url, self.controls = self._viewer.url, self._viewer.controls
        self._needs_page, self._stopping = needs_page, stopping
        self._note, self._last_note = note, ""
        self._last_shown: float | None = None

    def on_tick(
        self, env: Env, player_of_slot: np.ndarray, inspect: Inspect, last: bool = False
    ) -> None:
        """Call after every tick. `inspect` is called only for the frames that are sent.

        At speed some are left out, but never the `last`.
        """
        if self._is_free():
            self.camera.skip()
            return
        self.camera.count(env, player_of_slot)
        due = self._last_shown is None or time.monotonic() - self._last_shown >= _FRAME_SECONDS
        if shown := due or last:
            self._show(env, inspect)
        while not (self._is_free() or self.controls.take_turn(_PATIENCE)):
            if not shown:
                self._show(env, inspect)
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

    def _show(self, env: Env, inspect: Inspect) -> None:
        frame = self.camera.shoot(env, inspect)
        if self._last_shown is None:
            self._viewer.tell("scene", self.camera.scene(env, frame))
        if (note := self._note()) != self._last_note:
            self._viewer.tell("note", note)
        self._viewer.show(frame.packed() + frame.png())
        self._last_shown, self._last_note = time.monotonic(), note
