"""Draw runs' learning curves and maps. Compare a folder of runs, with intervals and tables."""

import os
from collections.abc import Sequence
from pathlib import Path

from forge import cli
from forge.config import Config, Setting
from forge.errors import require

_TICKS = Setting(int, 1000, "ticks that each run plays for its maps", low=1)
_WORLD_FIELDS = ("env_kwargs", "agents", "populations", "combat")
_MINIMIZE = Setting(bool, None, "take a lower metric for a better one; None as the sweep did")
_X = Setting(
    str,
    None,
    "the curves' axis; None for env_steps where that was the budget, and else agent_steps",
    choices=("agent_steps", "env_steps", "seconds", "update"),
)
_FORMAT = Setting(str, "", "", choices=("png", "pdf", "svg"))


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("report", __doc__)
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help=f"{cli.RUN_FORMS}; or a folder of runs, to compare"
    )
    parser.add_argument(
        "--out", default="report", metavar="DIR", help="folder for the figures (default: report)"
    )
    parser.add_argument(
        "--metric", metavar="NAME", help="compare the runs by this (default: score, for a folder)"
    )
    parser.add_setting("minimize", _MINIMIZE)
    parser.add_setting("x", _X)
    parser.add_argument(
        "--format", help="png, pdf or svg, with commas (default: png, and all in a comparison)"
    )
    parser.add_setting("ticks", _TICKS)
    parser.add_setting("seed", Config.fields["seed"])
    parser.add_world(_WORLD_FIELDS, over_run=True)
    arguments = parser.read(argv)
    given = cli.world_config(arguments)
    folder = Path(os.path.expanduser(arguments.out))
    typed = arguments.format.split(",") if arguments.format else []
    formats = [_FORMAT.read("format", word) for word in typed]
    require("matplotlib", "view")

    from forge.study.reporting import Reporter

    reporter = Reporter(arguments.runs, arguments.metric, arguments.x, arguments.minimize)
    formats = formats or list(_FORMAT.choices if reporter.compares else ["png"])
    reporter.write(folder, reporter.files(given, arguments.ticks, arguments.seed), formats)
    return 0


if __name__ == "__main__":
    cli.run(main)
