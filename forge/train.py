"""Train populations. Every field of the config is a flag, and flags override the class."""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from forge import cli
from forge.config import Config, derive, origins, settings_of
from forge.config.config import refuse_setting_of_others
from forge.config.fields import CODE_FIELDS
from forge.errors import UsageError

if TYPE_CHECKING:
    from forge.training.native import Native

_READ_FIRST = [*CODE_FIELDS, "resume", "run_dir", "trust"]
"""The fields that decide which flags there are, and which code of a resumed run is imported."""
_MORE_FLAGS = "An algorithm has flags of its own, such as --clip. See --algorithm NAME --help."


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command `forge.train` on a list of flags, and gives its exit code."""
    config, port = _read_flags(argv)
    with launch(config) as smith:
        from forge.runs.dashboard import say

        if smith.config.render:
            say(f"Watch it at {smith.render(port)}")
        first = smith.pantheon.updates
        try:
            smith.train(show=True)
        except (KeyboardInterrupt, SystemExit):
            say(f"Stopped at update {smith.pantheon.updates}. To continue:")
            say(f"  python -m forge.train --resume {_shown(smith.run_dir)}")
            raise
    run = _shown(smith.run_dir)
    if smith.pantheon.updates == first:
        say("The run has already spent its budget. Raise it, or give --seconds.")
    say(f"Saved {run} at update {smith.pantheon.updates}. Try next:")
    say(f"  python -m forge.evaluate {run}")
    say(f"  python -m forge.watch {run}")
    say(f"  tensorboard --logdir {_shown(smith.run_dir.parent)}")
    say(f"  python -m forge.train --resume {run} --seconds 300")
    return 0


def launch(config: Config) -> "Native":
    """`Native(config)`, with Ray and its workers getting ready while torch loads here."""
    from forge.training.booting import booting

    # A saved run has a `ray` of its own, which is not known yet.
    with contextlib.nullcontext() if _resumed_run(config) else booting(config):
        from forge import Native

        return Native(config)


def _resumed_run(config: Config) -> str | None:
    if config.resume is None:
        return None
    from forge.runs.folder import run_to_resume  # this loads numpy

    return run_to_resume(config)


def read_config(argv: Sequence[str] | None) -> Config:
    return _read_flags(argv)[0]


def _read_flags(argv: Sequence[str] | None) -> tuple[Config, int | None]:
    """The config, and the viewer's port.

    The class and the algorithm come first, from flags or the resumed run, as they add flags.
    """
    first = cli.Parser("train", None, add_help=False)
    first.add_config()
    first.add_fields(_READ_FIRST)
    known = first.parse_known_args(argv)[0]
    source = flags = cli.config_class(known.config)
    chosen = source(**cli.given(known, _READ_FIRST))
    if run := _resumed_run(chosen):
        from forge.runs import checkpoints, trust

        chosen = trust.config_of(checkpoints.find(run, []), chosen)
        flags = type(chosen)

    parser = cli.Parser("train", __doc__, usage="%(prog)s [FLAG ...]", epilog=_MORE_FLAGS)
    parser.explain_unknown = lambda name: refuse_setting_of_others(
        name.removeprefix("no_"), chosen.algorithm
    )
    parser.add_config()
    parser.add_fields(flags.fields, flags)
    words = sys.argv[1:] if argv is None else argv
    settings = settings_of(chosen) if _needs_algorithm(words, chosen) else flags.fields
    own = {name: one for name, one in settings.items() if name not in flags.fields}
    parser.add_settings(own, default=argparse.SUPPRESS)
    if has_port := "port" not in settings:  # a config's own field goes first
        parser.add_setting("port", cli.PORT)
    arguments = parser.read(argv)
    values, port = cli.given(arguments, settings), arguments.port if has_port else None
    config = source(**{name: values[name] for name in values.keys() & source.fields.keys()})
    # The others are a resumed run's or its algorithm's, which `source` does not know.
    others = {name: values[name] for name in values.keys() - source.fields.keys()}
    known_as = origins(config)
    config = derive(
        config, others, given=known_as.given | {*others}, in_class=known_as.in_class - {*others}
    )
    if port is not None and not config.render:
        raise UsageError("--port is the viewer's. Give --render too.")
    return config, port


def _needs_algorithm(words: Sequence[str], config: Config) -> bool:
    """Whether a flag may be the algorithm's. Loading that costs Ray its head start."""
    named = {word[2:].split("=")[0].replace("-", "_") for word in words if word.startswith("--")}
    named = {name if name in config.fields else name.removeprefix("no_") for name in named}
    if "help" in named or "-h" in words:
        return "algorithm" in origins(config).given
    return bool(named - {*config.fields, "config", "port"})


def _shown(path: Path) -> str:
    inside = path.is_relative_to(Path.cwd())
    return shlex.quote(os.path.relpath(path) if inside else str(path))


if __name__ == "__main__":
    cli.run(main)
