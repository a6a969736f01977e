"""Draw runs' learning curves and, in the built-in world, maps of what their agents do."""

import os
from collections.abc import Sequence
from pathlib import Path

from forge import cli
from forge.config import Config
from forge.errors import UsageError, require
from forge.settings import Setting

_TICKS = Setting(int, 1000, "ticks that each run plays for its maps", low=1)
_WORLD_FIELDS = ("env_kwargs", "agents", "populations", "combat")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("report", __doc__)
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="RUN, RUN:best, RUN:UPDATE, random or forager"
    )
    parser.add_argument(
        "--out", default="report", metavar="DIR", help="folder for the figures (default: report)"
    )
    parser.add_setting("ticks", _TICKS)
    parser.add_setting("seed", Config.fields["seed"])
    parser.add_config()
    parser.add_fields(_WORLD_FIELDS, over_run=True)
    arguments = parser.read(argv)
    given = cli.config_class(arguments.config)(**cli.given(arguments, _WORLD_FIELDS))
    folder = Path(os.path.expanduser(arguments.out))
    require("matplotlib", "view")

    from forge.show.reporting import report

    for stem, figure in report(arguments.runs, given, arguments.ticks, arguments.seed):
        file = folder / f"{stem}.png"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            figure.savefig(file)
        except OSError as error:
            raise UsageError(f"Cannot write {file}: {error.strerror}. Change --out.") from None
        print(file, flush=True)
    return 0


if __name__ == "__main__":
    cli.run(main)
