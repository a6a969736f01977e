"""Watch runs or baselines play, live in a browser or recorded in one file, or play with them."""

import argparse
import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from forge import cli
from forge.config import Config, Setting
from forge.errors import ForgeError, UsageError, require
from forge.runs.disk import writable_file

if TYPE_CHECKING:
    from forge.play.watched_match import WatchedMatch

_TICKS = {".html": 1000, ".gif": 200}
_MOST_TICKS = {".html": 100_000, ".gif": 10_000}
"""A recording is made in memory."""
_TICKS_HELP = (
    "ticks to play; 1000 for .html (at most 100,000), 200 for .gif (at most 10,000), live no end"
)
_FLAGS = {
    "ticks": Setting(int, None, _TICKS_HELP, low=1),
    "port": cli.PORT,
    "seed": Config.fields["seed"],
    "deterministic": Setting(bool, False, "take the likeliest actions"),
    "turns": Setting(bool, False, "with --play, every tick waits for your move"),
}
_SIGTERM_EXIT = 128 + signal.SIGTERM
_GRACE_SECONDS = 5


@contextlib.contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """Make SIGTERM an orderly exit. SDL would swallow it, if it found no handler as it starts."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # An environment may catch the exit, or hang as it closes.
    last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [_SIGTERM_EXIT])

    def end(number: int, frame: object) -> None:
        if last_resort.ident is None:
            last_resort.start()
            raise SystemExit(_SIGTERM_EXIT)

    previous = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        last_resort.cancel()
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


@_ending_on_sigterm()
def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("watch", __doc__)
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help=f"{cli.RUN_FORMS}; several share one world"
    )
    parser.add_argument("--record", metavar="FILE", help="write FILE.html or FILE.gif; no server")
    parser.add_argument(
        "--play", metavar="AGENT", help="take this agent's seat: a name or a number"
    )
    parser.add_settings(_FLAGS)
    parser.add_world(over_run=True)
    arguments = parser.read(argv)
    if len(arguments.runs) > 1 and cli.given(arguments, ["populations"]):
        raise UsageError("Merged runs bring their own populations. Leave --populations out.")
    if arguments.play is not None and arguments.record is not None:
        raise UsageError("--play needs the live page, and --record serves none. Leave one out.")
    if arguments.turns and arguments.play is None:
        raise UsageError("--turns makes the world wait for a person. Give --play AGENT too.")
    given = cli.world_config(arguments)
    file = None if arguments.record is None else _checked(arguments.record, arguments.ticks)

    from forge.play.watched_match import WatchedMatch
    from forge.runs.disk import replace_file
    from forge.view.watching import record_gif, record_page

    with WatchedMatch(arguments.runs, given, arguments.seed) as watched:
        if file is None:
            _serve(watched, arguments)
            return 0
        ticks = arguments.ticks or _TICKS[file.suffix.lower()]
        if file.suffix.lower() == ".gif":
            contents = record_gif(watched, ticks, arguments.deterministic)
        else:
            contents = record_page(watched, ticks, arguments.deterministic).encode()
    try:
        replace_file(file, contents)
    except OSError as error:
        raise ForgeError(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Wrote {file}: {ticks:,} ticks, {len(contents) / 1e6:.1f} MB.")
    return 0


def _serve(watched: "WatchedMatch", arguments: argparse.Namespace) -> None:
    from forge.display.camera import Camera
    from forge.display.live import LiveFeed
    from forge.display.seat import Seat
    from forge.view.watching import broadcast

    seat = None
    if arguments.play is not None:
        seat = Seat(watched.match.env, arguments.play, arguments.turns)
        watched.name_seat(seat.slot, "you")
    camera = Camera(watched.names, watched.title)
    feed = LiveFeed(camera, arguments.port, needs_page=True, note=lambda: watched.note, seat=seat)
    with contextlib.closing(feed):
        print(f"Open {feed.url} to {'play' if seat else 'watch'}. Ctrl-C stops.", flush=True)
        broadcast(watched, feed, arguments.ticks, arguments.deterministic)


def _checked(name: str, ticks: int | None) -> Path:
    """The file to record in, checked before any play."""
    suffix = Path(name).suffix.lower()
    if suffix not in _TICKS:
        raise UsageError(f"--record takes a file that ends in .html or .gif, not '{name}'.")
    if ticks is not None and ticks > _MOST_TICKS[suffix]:
        raise UsageError(
            f"ticks must be at most {_MOST_TICKS[suffix]:,} in a {suffix} recording, not "
            f"{ticks:,}. Lower --ticks, or watch live without --record."
        )
    if suffix == ".gif":
        require("PIL.Image", "view")
    return writable_file(name, "--record")


if __name__ == "__main__":
    cli.run(main)
