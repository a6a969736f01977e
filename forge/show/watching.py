"""Sends a performance to the live viewer, or records it in a file."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from forge.show.performance import Performance
from forge.view.animation import animation
from forge.view.frames import Camera, Frame
from forge.view.live import LiveFeed
from forge.view.replay import replay

CHECKPOINT_POLL_SECONDS = 3.0


def broadcast(
    performance: Performance, feed: LiveFeed, ticks: int | None, deterministic: bool = False
) -> None:
    """Play at the pages' pace, with each new checkpoint of a run that is still training."""
    feed.note(performance.note)
    polled = time.monotonic()
    for tick in itertools.count():
        match = performance.match
        feed.on_tick(match.env, performance.population, match.inspect)
        if tick == ticks:
            return
        if time.monotonic() - polled >= CHECKPOINT_POLL_SECONDS:
            if performance.catch_up():
                feed.camera.clear_totals()
                feed.note(performance.note)
            polled = time.monotonic()
        performance.match.tick(deterministic)


def record(performance: Performance, file: Path, ticks: int, deterministic: bool = False) -> bytes:
    """The contents of a replay or, if `file` is a .gif, an animation: tick 0 and `ticks` more."""
    camera, match = Camera(performance.names, performance.title), performance.match

    def frames() -> Iterator[Frame]:
        for tick in range(ticks + 1):
            if tick:
                match.tick(deterministic)
            camera.count(match.env, performance.population)
            yield camera.shoot(match.env, match.inspect)

    played = frames()
    if file.suffix.lower() == ".gif":
        return animation(played)
    first = next(played)
    scene = camera.scene(match.env, first)
    return replay(scene, itertools.chain([first], played), performance.note)
