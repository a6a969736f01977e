"""Draw runs' learning curves and maps. Compare a folder of runs, with intervals and tables."""

import os
from collections.abc import Sequence
from pathlib import Path

from forge import cli
from forge.config import Config
from forge.config.settings import Setting
from forge.errors import UsageError, require

_TICKS = Setting(int, 1000, "ticks that each run plays for its maps", low=1)
_WORLD_FIELDS = ("env_kwargs", "agents", "populations", "combat")
_X = Setting(str, "", "", choices=("agent_steps", "env_steps", "seconds", "update"))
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
    parser.add_argument(
        "--x", default="agent_steps", help=f"the curves' axis ({_X.allowed}; default: agent_steps)"
    )
    parser.add_argument(
        "--format", help="png, pdf or svg, with commas (default: png, and all in a comparison)"
    )
    parser.add_setting("ticks", _TICKS)
    parser.add_setting("seed", Config.fields["seed"])
    parser.add_world(_WORLD_FIELDS, over_run=True)
    arguments = parser.read(argv)
    given = cli.world_config(arguments)
    folder = Path(os.path.expanduser(arguments.out))
    x = _X.read("x", arguments.x.lower().replace("-", "_").replace("updates", "update"))
    typed = (arguments.format or "").lower().replace(",", " ").split()
    formats = [_FORMAT.read("format", word.lstrip(".")) for word in typed]
    require("matplotlib", "view")

    from forge.study.canvas import save
    from forge.study.reporting import Report

    report = Report(arguments.runs, arguments.metric, x)
    formats = formats or list(_FORMAT.choices if report.compares else ["png"])
    for name, content in report.files(given, arguments.ticks, arguments.seed):
        is_text = isinstance(content, str)
        for file in [folder / name] if is_text else [folder / f"{name}.{one}" for one in formats]:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                if is_text:
                    file.write_text(content, "utf-8", "replace", newline="")
                else:
                    save(content, file)
            except OSError as error:
                raise UsageError(f"Cannot write {file}: {error.strerror}. Change --out.") from None
            print(file, flush=True)
    return 0


if __name__ == "__main__":
    cli.run(main)
