"""Sends a match to the live viewer, or records it in a file."""

import itertools
import time
from collections.abc import Iterator

from forge.display.animations import animation
from forge.display.camera import Camera
from forge.display.frames import Frame
from forge.display.live import LiveFeed
from forge.display.recordings import replay_page
from forge.play.watched_match import WatchedMatch

CHECKPOINT_POLL_SECONDS = 3.0


def broadcast(
    watched: WatchedMatch, feed: LiveFeed, ticks: int | None, deterministic: bool = False
) -> None:
    """Play at the pages' pace, with each new checkpoint of a run that is still training."""
    polled, steer = time.monotonic(), feed.seat.steer if feed.seat else None
    for tick in itertools.count():
        env, is_last = watched.match.env, tick == ticks
        feed.on_tick(env, watched.population, watched.actions, watched.inspect, is_last)
        if is_last:
            return
        if time.monotonic() - polled >= CHECKPOINT_POLL_SECONDS:
            is_newer, polled = watched.catch_up(), time.monotonic()
            env = watched.match.env
            if is_newer and env.can_save:
                feed.camera.move_to(env)
            elif is_newer:  # the world has started again
                feed.camera.start_again(env, watched.population, are_newborn=True)
                if feed.seat:
                    feed.seat.end_episode()
                feed.offer(env, watched.inspect)
        watched.tick(deterministic, steer)


def record_page(watched: WatchedMatch, ticks: int, deterministic: bool = False) -> str:
    """The HTML of a replay of tick 0 and `ticks` more."""
    camera = Camera(watched.names, watched.title)
    frames = _frames(watched, camera, ticks, deterministic)
    return replay_page(camera.setup(watched.match.env), frames, watched.note)


def record_gif(watched: WatchedMatch, ticks: int, deterministic: bool = False) -> bytes:
    """A GIF of tick 0 and `ticks` more."""
    return animation(_frames(watched, Camera(watched.names, watched.title), ticks, deterministic))


def _frames(
    watched: WatchedMatch, camera: Camera, ticks: int, deterministic: bool
) -> Iterator[Frame]:
    env = watched.match.env
    for tick in range(ticks + 1):
        if tick:
            watched.tick(deterministic)
        if ending := camera.count(env, watched.population, watched.actions):
            yield ending
        if not (ending and tick == ticks):
            yield camera.shoot(env, watched.inspect)
