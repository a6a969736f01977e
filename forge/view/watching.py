"""Sends a match to the live viewer, or records it in a file."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from forge.display.frames import Camera, Frame
from forge.display.live import LiveFeed
from forge.display.recordings import animation, replay
from forge.play.watched_match import WatchedMatch

CHECKPOINT_POLL_SECONDS = 3.0


def broadcast(
    watched: WatchedMatch, feed: LiveFeed, ticks: int | None, deterministic: bool = False
) -> None:
    """Play at the pages' pace, with each new checkpoint of a run that is still training."""
    polled = time.monotonic()
    for tick in itertools.count():
        match = watched.match
        feed.on_tick(match.env, watched.population, match.inspect, last=tick == ticks)
        if tick == ticks:
            return
        if time.monotonic() - polled >= CHECKPOINT_POLL_SECONDS:
            is_newer, polled = watched.catch_up(), time.monotonic()
            if is_newer:
                feed.camera.totals.clear()
                if not watched.match.env.can_save:  # so the world has started again
                    feed.camera.totals.lose_track(at_start=True)
                    continue
        watched.match.tick(deterministic)


def record(watched: WatchedMatch, file: Path, ticks: int, deterministic: bool = False) -> bytes:
    """The contents of a replay or, if `file` is a .gif, an animation: tick 0 and `ticks` more."""
    camera, match = Camera(watched.names, watched.title), watched.match

    def frames() -> Iterator[Frame]:
        for tick in range(ticks + 1):
            if tick:
                match.tick(deterministic)
            camera.count(match.env, watched.population)
            yield camera.shoot(match.env, match.inspect)

    played = frames()
    if file.suffix.lower() == ".gif":
        return animation(played)
    first = next(played)
    scene = camera.scene(match.env, first)
    return replay(scene, itertools.chain([first], played), watched.note)
