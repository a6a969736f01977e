"""Train populations. Every field of the config is a flag, and flags override the class."""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forge import cli
from forge.config.fields import LATER_SETTINGS, Config, later_settings, refuse_setting_of_others
from forge.config.settings import Setting

if TYPE_CHECKING:
    from forge.training.native import Native

_CODE = ("algorithm", "env", "trinity", "mapping", "score")
"""Fields that name code. What a flag gives for one is not taken from a resumed run."""


def main(argv: Sequence[str] | None = None) -> int:
    with launch(read_config(argv)) as smith:
        from forge.runs.dashboard import say

        if smith.config.render:
            say(f"Watch it at {smith.render()}")
        first = smith.pantheon.updates
        try:
            smith.train(show=True)
        except (KeyboardInterrupt, SystemExit):
            say(f"Stopped at update {smith.pantheon.updates}. To continue:")
            say(f"  python -m forge.train --resume {_shown(smith.run_dir)}")
            raise
    run = _shown(smith.run_dir)
    if smith.pantheon.updates == first:
        say("The run has already spent its budget. Raise --steps or --updates, or give --seconds.")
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
    with contextlib.nullcontext() if _resumes(config) else booting(config):
        from forge import Native

        return Native(config)


def _resumes(config: Config) -> bool:
    if config.resume != "auto":
        return config.resume is not None
    from forge.runs.folder import holds_run

    return config.run_dir is not None and holds_run(config.run_dir)


def read_config(argv: Sequence[str] | None) -> Config:
    """The class and the algorithm come first, from flags or the resumed run, as they add flags."""
    first = cli.Parser("train", None, add_help=False)
    first.add_config()
    first.add_argument("--resume")
    first.add_fields(_CODE)
    first.add_argument("--trust", nargs="?", const="true", default="false")
    known = first.parse_known_args(argv)[0]
    source = flags = cli.config_class(known.config)
    algorithm = source.algorithm
    if known.resume not in (None, "auto"):
        from forge.runs import checkpoints, trust

        trusts = LATER_SETTINGS["trust"].read("trust", known.trust)
        given = trust.trusting(source(**cli.given(known, _CODE)), trusts)
        restored = trust.config_of(checkpoints.find(known.resume, []), given)
        flags, algorithm = type(restored), restored.algorithm
    algorithm = Config.fields["algorithm"].read("algorithm", getattr(known, "algorithm", algorithm))

    parser = cli.Parser("train", __doc__)
    parser.explain_unknown = lambda name: refuse_setting_of_others(
        name.removeprefix("no_"), algorithm
    )
    parser.add_config()
    parser.add_fields(flags.fields, flags)
    words = sys.argv[1:] if argv is None else argv
    later = _later_flags(algorithm, flags, words)
    parser.add_settings(later, default=argparse.SUPPRESS)
    overrides = cli.given(parser.read(argv), [*flags.fields, *later])
    config = source(**{name: overrides.pop(name) for name in source.fields if name in overrides})
    vars(config).update(overrides)  # the parser has checked them
    return config


def _later_flags(algorithm: Any, cls: type[Config], words: Sequence[str]) -> dict[str, Setting]:
    """Loading the algorithm costs Ray its head start, so it is done only if a flag may need it."""
    named = {word[2:].split("=")[0].replace("-", "_") for word in words if word.startswith("--")}
    unknown = {name.removeprefix("no_") for name in named} - {
        *cls.fields,
        *LATER_SETTINGS,
        "config",
    }
    needed = algorithm != Config.algorithm and (unknown or "-h" in words)
    settings = later_settings(algorithm) if needed else LATER_SETTINGS
    return {name: setting for name, setting in settings.items() if name not in cls.fields}


def _shown(path: Path) -> str:
    inside = path.is_relative_to(Path.cwd())
    return shlex.quote(os.path.relpath(path) if inside else str(path))


if __name__ == "__main__":
    cli.run(main)
