"""Train a grid of settings and seeds, or search for the best. It takes the flags of train too.

The same command goes on with a sweep that was stopped, and repeats no finished run.
"""

import argparse
import contextlib
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forge import cli
from forge.cluster import Cluster
from forge.config.fields import LATER_SETTINGS, Config, later_settings
from forge.config.settings import Setting
from forge.errors import UsageError
from forge.study.sweeping.axes import SET_BY_THE_SWEEP, read_axes
from forge.training.booting import booting

if TYPE_CHECKING:
    from forge.study.sweeping.grid import Grid
    from forge.study.sweeping.planner import Planner, Run
    from forge.study.sweeping.search import Search

_TRIALS = 20
_SETTINGS = {
    "seeds": Setting(int, None, "seeds of each setting, from --seed on; None for 1", 1, 10_000),
    "trials": Setting(int, None, f"settings that --search tries; None for {_TRIALS}", low=1),
    "metric": Setting(str, "score", "what the table shows, and what --search judges by"),
    "minimize": Setting(bool, False, "take a lower metric for a better one"),
    "jobs": Setting(int, None, "runs at once; None for as many as fit", low=1, high=1000),
}
_OWN_FLAGS = {*_SETTINGS, "grid", "search", "out", "json", "config"}

log = logging.getLogger("forge.sweep")


def main(argv: Sequence[str] | None = None) -> int:
    arguments, flags = _read_flags(argv)
    axes = read_axes(arguments.grid or arguments.search)
    source = cli.config_class(arguments.config)
    first = source(**cli.given(arguments, ("ray", "seed", "env")))
    first.env = axes.get("env", [first.env])[0]
    seeds = _seeds(arguments, axes.pop("seed", None), first.seed)
    folder = Path(os.path.abspath(os.path.expanduser(arguments.out)))
    stop: BaseException | None = None

    with cli.quiet_stdout() if arguments.json else contextlib.nullcontext():
        # A cluster is joined at once, since the checks ask what it has.
        with Cluster("remote") if first.ray == "remote" else booting(first):
            from forge.study.results import ERROR_FILE
            from forge.study.sweeping import board, planner, scheduler

            class_path = arguments.config or "forge:Config"
            maker = planner.Planner(class_path, flags, first.ray, folder, arguments.metric)
            plan = _plan(arguments, maker, axes, seeds)
            try:
                scheduler.conduct(maker, plan, first.ray, arguments.jobs, arguments.minimize)
            except (KeyboardInterrupt, SystemExit) as signal:
                stop = signal
        summary = board.summary(plan.runs, arguments.metric, arguments.minimize)
        board.show_summary(summary, plan.runs, arguments.metric)
    if arguments.json:
        runs, counted = list(map(_as_json, plan.runs)), sum(row["runs"] for row in summary)
        cli.print_json({"runs": runs, "summary": summary, "left_out": len(runs) - counted})

    statuses = {run.status for run in plan.runs}
    if planner.FINISHED in statuses and not summary:
        log.warning(f"No finished run has a value for '{arguments.metric}' at its end.")
    if planner.FAILED in statuses:
        log.warning(f"A failed run has the cause in its folder, in {ERROR_FILE}.")
    advice = f"Try next: python -m forge.report {shlex.quote(arguments.out)}"
    if arguments.metric != "score":
        advice += f" --metric {shlex.quote(arguments.metric)}"
    log.info(f"Runs: {board.tally(plan.runs)}. {'The same command goes on.' if stop else advice}")
    if stop is not None:
        raise stop
    return 1 if planner.FAILED in statuses else 0


def _read_flags(argv: Sequence[str] | None) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The arguments, and those among them that go to every run."""
    early = cli.Parser("sweep", None, add_help=False)
    early.add_config()
    source = cli.config_class(early.parse_known_args(argv)[0].config)
    settings = {
        name: setting
        for name, setting in (LATER_SETTINGS | source.fields).items()
        if name not in (*_OWN_FLAGS, *SET_BY_THE_SWEEP)
    }
    parser = cli.Parser("sweep", __doc__)
    for name, example in ("grid", "lr=1e-3,3e-4"), ("search", "lr=1e-4..1e-2:log epochs=1..8"):
        text = f"axes, as in {example} algorithm=ppo,es"
        parser.add_argument(
            f"--{name}", nargs="+", action="extend", default=[], metavar="AXIS", help=text
        )
    parser.add_argument("--out", metavar="DIR", help="the sweep's folder (required)")
    parser.add_settings(_SETTINGS)
    parser.add_json()
    parser.add_config()
    parser.add_settings(settings, default=argparse.SUPPRESS)

    # Loading the algorithms costs Ray its head start, so it is done only if a flag may need it.
    known, unknown = parser.parse_known_args(argv)
    named = read_axes(known.grid + known.search).get("algorithm")
    for name in (named or [getattr(known, "algorithm", source.algorithm)]) if unknown else ():
        own = later_settings(Config.fields["algorithm"].read("algorithm", name))
        own = {key: own[key] for key in own.keys() - {*settings, *_OWN_FLAGS}}
        parser.add_settings(own, default=argparse.SUPPRESS)
        settings |= own
    arguments = parser.read(argv)
    if not arguments.out:
        raise UsageError("A sweep needs --out DIR, the folder for its runs.")
    if arguments.grid and arguments.search:
        raise UsageError("Give --grid or --search. A search takes lists of values too.")
    if arguments.trials and not arguments.search:
        raise UsageError("--trials goes with --search. A grid tries every combination.")
    return arguments, cli.given(arguments, settings)


def _seeds(arguments: argparse.Namespace, listed: list[str] | None, first: int) -> list[int]:
    if listed and (arguments.seeds or hasattr(arguments, "seed")):
        raise UsageError("seed is both a flag and an axis. Give only one.")
    seeds = listed or range(first, first + (arguments.seeds or 1))
    return list(dict.fromkeys(Config.fields["seed"].read("seed", seed) for seed in seeds))


def _plan(
    arguments: argparse.Namespace, planner: "Planner", axes: dict[str, list[str]], seeds: list[int]
) -> "Grid | Search":
    from forge.study.sweeping.grid import Grid
    from forge.study.sweeping.search import Search

    planner.refuse_unknown(axes)
    if arguments.search and axes:
        return Search(planner, axes, seeds, arguments.trials or _TRIALS, arguments.minimize)
    return Grid(planner, axes, seeds)


def _as_json(run: "Run") -> dict[str, Any]:
    names = ("settings", "seed", "status", "progress", "value", "error")
    return {"run_dir": str(run.folder)} | {name: getattr(run, name) for name in names}


if __name__ == "__main__":
    cli.run(main)
