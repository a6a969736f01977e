"""Connects a loop that plays ticks, in training or not, to the viewer."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from forge.envs.base import Env
from forge.view.frames import Camera, Inspect
from forge.view.server import Viewer

_FRAME_SECONDS = 1 / 70  # a little faster than a screen
_PATIENCE = 0.05


class LiveFeed:
    """Shows world 0 at `url`. While a page is open, `on_tick` keeps the loop to its pace.

    With no page open it returns at once, or with `needs_page` waits for one. It never waits
    while `stopping()` is true, so that a paused loop can still end on a signal.
    """

    def __init__(
        self,
        names: Sequence[str],
        title: str,
        port: int | None = None,
        needs_page: bool = False,
        stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        self._viewer, self.camera = Viewer(port), Camera(names, title)
        self.url, self.controls = self._viewer.url, self._viewer.controls
        self._needs_page, self._stopping = needs_page, stopping
        self._last_shown: float | None = None

    def on_tick(self, env: Env, player_of_slot: np.ndarray, inspect: Inspect) -> None:
        """Call after every tick. `inspect` is called only for the frames that are sent."""
        if self._is_free():
            self.camera.skip()
            return
        self.camera.count(env, player_of_slot)
        shown = self._last_shown is None or time.monotonic() - self._last_shown >= _FRAME_SECONDS
        if shown:
            self._show(env, inspect)
        while not (self._is_free() or self.controls.take_turn(_PATIENCE)):
            if not shown:
                self._show(env, inspect)
                shown = True

    def note(self, text: str) -> None:
        """Set the line under the page's title."""
        if not self._viewer.closed:
            self._viewer.tell("note", text)

    def close(self) -> None:
        self._viewer.close()

    def _is_free(self) -> bool:
        unwatched = not (self.controls.pages or self._needs_page)
        return unwatched or self._viewer.closed or self._stopping()

    def _show(self, env: Env, inspect: Inspect) -> None:
        frame = self.camera.shoot(env, inspect)
        if self._last_shown is None:
            self._viewer.tell("scene", self.camera.scene(env, frame))
        self._viewer.show(frame.packed() + frame.png())
        self._last_shown = time.monotonic()
