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
_X = Setting(str, None, "", choices=("agent_steps", "env_steps", "seconds", "update"))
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
    default = "env_steps where that was the budget, else agent_steps"
    parser.add_argument("--x", help=f"the curves' axis ({_X.allowed}; default: {default})")
    parser.add_argument(
        "--format", help="png, pdf or svg, with commas (default: png, and all in a comparison)"
    )
    parser.add_setting("ticks", _TICKS)
    parser.add_setting("seed", Config.fields["seed"])
    parser.add_world(_WORLD_FIELDS, over_run=True)
    arguments = parser.read(argv)
    given = cli.world_config(arguments)
    folder = Path(os.path.expanduser(arguments.out))
    x = arguments.x and arguments.x.lower().replace("-", "_").replace("updates", "update")
    x = _X.read("x", x)
    typed = (arguments.format or "").lower().replace(",", " ").split()
    formats = [_FORMAT.read("format", word.lstrip(".")) for word in typed]
    require("matplotlib", "view")

    from forge.study.reporting import Reporter

    reporter = Reporter(arguments.runs, arguments.metric, x, arguments.minimize)
    formats = formats or list(_FORMAT.choices if reporter.compares else ["png"])
    reporter.write(folder, reporter.files(given, arguments.ticks, arguments.seed), formats)
    return 0


if __name__ == "__main__":
    cli.run(main)
