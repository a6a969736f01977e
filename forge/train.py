"""Train populations. Every field of the config is a flag, and flags override the class."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from forge import cli
from forge.config import Config

if TYPE_CHECKING:
    from forge.trinity.native import Native


def main(argv: Sequence[str] | None = None) -> int:
    with launch(read_config(argv)) as smith:
        from forge.runs.dashboard import say

        if smith.config.render:
            say(f"Watch it at {smith.render()}")
        try:
            metrics = smith.train(show=True)
        except (KeyboardInterrupt, SystemExit):
            say(f"Stopped at update {smith.pantheon.updates}. To continue:")
            say(f"  python -m forge.train --resume {_shown(smith.run_dir)}")
            raise
    run = _shown(smith.run_dir)
    if not metrics:
        say("The run has already spent its budget. Raise --steps or --updates, or give --seconds.")
    say(f"Saved {run} at update {smith.pantheon.updates}. Try next:")
    say(f"  python -m forge.evaluate {run}")
    say(f"  python -m forge.watch {run}")
    say(f"  tensorboard --logdir {_shown(smith.run_dir.parent)}")
    say(f"  python -m forge.train --resume {run} --seconds 300")
    return 0


def launch(config: Config) -> "Native":
    """`Native(config)`, with Ray and its workers getting ready while torch loads here."""
    from forge.trinity.booting import booting

    # A named run has a `ray` of its own, which is not known yet.
    with booting(config) if config.resume in (None, "auto") else contextlib.nullcontext():
        from forge import Native

        return Native(config)


def read_config(argv: Sequence[str] | None) -> Config:
    """The class comes first, from `--config` or the resumed run, as it may add flags."""
    first = cli.Parser("train", None, add_help=False)
    first.add_config()
    first.add_argument("--resume")
    known = first.parse_known_args(argv)[0]
    source = cli.config_class(known.config)
    flags = source
    if known.config is None and known.resume not in (None, "auto"):
        from forge.runs import checkpoints
        from forge.saved_config import restore_config

        flags = type(restore_config(checkpoints.find(known.resume, []).meta["config"]))

    parser = cli.Parser("train", __doc__)
    parser.add_config()
    parser.add_fields(flags.fields, flags)
    overrides = cli.given(parser.read(argv), flags.fields)
    config = source(**{name: overrides.pop(name) for name in source.fields if name in overrides})
    vars(config).update(overrides)  # the saved class's own fields, which the parser has checked
    return config


def _shown(path: Path) -> str:
    inside = path.is_relative_to(Path.cwd())
    return shlex.quote(os.path.relpath(path) if inside else str(path))


if __name__ == "__main__":
    cli.run(main)
