"""Watch runs or baselines play: live in a browser, or recorded in one file."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from forge import cli
from forge.config import WORLD_FIELDS, Config
from forge.errors import ForgeError, UsageError, require
from forge.settings import Setting

_TICKS = {".html": 1000, ".gif": 200}
_FLAGS = {
    "ticks": Setting(int, None, "ticks to play; 1000 for .html, 200 for .gif, live no end", low=1),
    "port": Setting(int, None, "serve here; else 8750, or any if that is busy", low=0, high=65535),
    "seed": Config.fields["seed"],
    "deterministic": Setting(bool, False, "take the likeliest actions"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("watch", __doc__)
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="RUN, RUN:best, RUN:UPDATE, random or forager; several share one world",
    )
    parser.add_argument("--record", metavar="FILE", help="write FILE.html or FILE.gif; no server")
    for name, field in _FLAGS.items():
        parser.add_setting(name, field)
    parser.add_config()
    parser.add_fields(WORLD_FIELDS, over_run=True)
    arguments = parser.read(argv)
    if len(arguments.runs) > 1 and cli.given(arguments, ["populations"]):
        raise UsageError("Merged runs bring their own populations. Leave --populations out.")
    given = cli.config_class(arguments.config)(**cli.given(arguments, WORLD_FIELDS))
    file = None if arguments.record is None else _checked(arguments.record)

    from forge.runs.disk import replace_file
    from forge.show.performance import Performance
    from forge.show.watching import broadcast, record
    from forge.view.live import LiveFeed

    with Performance(arguments.runs, given, arguments.seed) as performance:
        if file is None:
            feed = LiveFeed(performance.names, performance.title, arguments.port, needs_page=True)
            with contextlib.closing(feed):
                print(f"Open {feed.url} to watch. Ctrl-C stops.", flush=True)
                broadcast(performance, feed, arguments.ticks, arguments.deterministic)
            return 0
        ticks = arguments.ticks or _TICKS[file.suffix.lower()]
        contents = record(performance, file, ticks, arguments.deterministic)
    try:
        replace_file(file, contents)
    except OSError as error:
        raise ForgeError(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Wrote {file}: {ticks:,} ticks, {len(contents) / 1e6:.1f} MB.")
    return 0


def _checked(name: str) -> Path:
    """The file to record in. Whatever is wrong with it is said before any play."""
    file = Path(os.path.expanduser(name))
    if file.suffix.lower() not in _TICKS:
        raise UsageError(f"--record takes a file that ends in .html or .gif, not '{name}'.")
    if file.suffix.lower() == ".gif":
        require("PIL.Image", "view")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        is_writable = not file.is_dir() and os.access(file.parent, os.W_OK)
    except OSError:
        is_writable = False
    if not is_writable:
        raise UsageError(f"Cannot write {file}. Give --record a file in a folder you can write.")
    return file


if __name__ == "__main__":
    cli.run(main)
