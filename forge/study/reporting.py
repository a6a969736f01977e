"""Decides what a report holds: which runs count, and which files they give."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from forge.config import Config
from forge.config.budgets import budgets_of
from forge.display.text import one_line, stems
from forge.errors import UsageError
from forge.play.watched_match import short_names
from forge.populations.players import BASELINES
from forge.runs import checkpoints
from forge.study import charts, marl_eval, tables
from forge.study.comparison import Comparison, LeftOut
from forge.study.maps.playing import draw_maps, offers_map, why_no_maps
from forge.study.results import AXES, Result, no_such_metric, runs_inside
from forge.study.sweeping.folder import minimizes, saved_axes

Files = Iterator[tuple[str, Any]]
"""A figure after its file's stem, or text after its file's name."""

log = logging.getLogger(__name__)


class Report:
    """Finds and reads every run before anything is drawn.

    A folder of runs, or a `metric`, asks for a comparison. Only a run that is named gets maps.
    Without `x` and `minimize`, the runs' budgets and their sweeps decide.
    """

    def __init__(
        self, names: Sequence[str], metric: str | None, x: str | None, minimize: bool | None = None
    ) -> None:
        inside = {name: [] if name in BASELINES else runs_inside(name) for name in names}
        self._named = [name for name in names if not inside[name]]
        self.compares = metric is not None or any(inside.values())
        self._metric = metric or "score"
        self.stem = stems([self._metric])[0] if self.compares else ""
        self._found = {
            name: checkpoints.find(name, []) for name in self._named if name not in BASELINES
        }
        results = {one.run: self._read(one.run) for one in self._found.values()}
        self._unreadable: list[LeftOut] = []
        for run in dict.fromkeys(run.resolve() for runs in inside.values() for run in runs):
            try:
                results[run] = self._read(run)
            except UsageError as error:
                self._unreadable.append(LeftOut(run, f"unreadable ({error})"))
        self._results = list(results.values())
        if self.compares and not self._results:
            why = "".join(f" {one.folder.name} is {one.why}." for one in self._unreadable[:1])
            raise UsageError(
                one_line(f"There is no trained run to compare.{why} Name a RUN, or their folder.")
            )

        sweeps = {one.folder.parent for one in self._results}
        self._axes = {axis for sweep in sweeps for axis in saved_axes(sweep)}
        self._minimize = _direction(sweeps, self._metric) if minimize is None else minimize
        counts_ticks = all(budgets_of(one.budget)["env_steps"] for one in self._results)
        self._x = x = x or ("env_steps" if counts_ticks else "agent_steps")
        if lacking := [one for one in self._results if one.last_line and not one.has(x)]:
            name = one_line(str(lacking[0].folder))
            raise UsageError(f"{name} has not recorded {AXES[x]}. Choose another --x.")

    @property
    def checksum(self) -> str:
        """Of the runs that it covers, as far as they have come."""
        runs = sorted(ascii((one.folder, one.update, one.last_line)) for one in self._results)
        runs += [ascii(one.folder) for one in self._unreadable]
        return hashlib.sha256("".join(runs).encode()).hexdigest()[:16]

    def files(self, given: Config, ticks: int, seed: int) -> Files:
        if not (self._results or offers_map(given)):
            raise UsageError("A baseline has only maps, which need a world with tiles. Name a RUN.")
        if self.compares:
            study = self._comparison()
            yield from _comparison_files(study, self.stem)
            counted = [run for runs in study.cells.values() for run in runs]
            others = [one for runs in study.left_out.values() for one in runs]
        else:
            counted, others = self._results, []
        if counted:
            yield (
                "curves",
                charts.overview(Comparison(counted, "score", self._x, self._axes, others)),
            )
        names = short_names(self._named)
        for run, name, stem in zip(self._named, names, stems(names), strict=True):
            if why := why_no_maps(self._found.get(run), given):
                log.info(one_line(f"{name} gets no maps: {why}"))
                continue
            for kind, figure in draw_maps(run, name, given, ticks, seed):
                yield f"{stem}-{kind}", figure

    def _read(self, run: Path) -> Result:
        """By its latest checkpoint, whichever was named: the metrics are the whole run's."""
        return Result.read(checkpoints.find(run, []), [self._metric, *charts.OVERVIEW])

    def _comparison(self) -> Comparison:
        metric, results, left_out = self._metric, self._results, list(self._unreadable)

        def keep(counts: Callable[[Result], bool], why: str) -> bool:
            """Leave the others out, unless that is all of them. Says whether any run counts."""
            nonlocal results
            if kept := list(filter(counts, results)):
                left_out.extend(LeftOut(run.folder, why, run) for run in results if not counts(run))
                results = kept
            return bool(kept)

        if not any(run.has(metric) for run in results):
            raise no_such_metric(metric, results[0].last_line)
        keep(lambda run: run.finished, "short of their budget")
        if not keep(lambda run: run.final(metric) is not None, f"without a final {metric}"):
            raise UsageError(
                f"No run has a value for '{metric}' at the end of its training, and an earlier one "
                "would mislead. Choose another --metric."
            )
        keep(lambda run: metric not in run.too_early, "still warming up")
        study = Comparison(results, metric, self._x, self._axes, left_out, self._minimize)
        names: dict[str, list[str]] = {}
        for one in (one for runs in study.left_out.values() for one in runs):
            names.setdefault(one.why, []).append(one.folder.name)
        for why, runs in names.items():
            log.warning(one_line(f"Left out, {why}: {'; '.join(runs)}"))
        for env in study.envs:
            if env not in study.shared:
                log.warning(one_line(f"Some method has no run in {env}, so no aggregate has it."))
        return study


def _direction(sweeps: set[Path], metric: str) -> bool:
    """Whether the sweeps in those folders took a lower metric for a better one."""
    directions = {minimizes(sweep, metric) for sweep in sweeps} - {None}
    if len(directions) > 1:
        raise UsageError(
            f"One of these sweeps minimized {metric}, and another maximized it. "
            "Give --minimize or --no-minimize."
        )
    return True in directions


def _comparison_files(study: Comparison, stem: str) -> Files:
    yield f"{stem}-curves", charts.learning_curves(study)
    if study.shared:
        yield f"{stem}-aggregates", charts.aggregates(study)
        yield f"{stem}-profiles", charts.profiles(study)
        if study.improvements:
            yield f"{stem}-improvement", charts.improvements(study)
        if raw := marl_eval.raw_data(study):
            yield f"{stem}-marl-eval.json", json.dumps(raw) + "\n"
        else:
            log.info(
                "marl-eval gets no file, since there is no step at which all runs have values."
            )
    for kind, table in tables.tables(study):
        for suffix, write in tables.FORMATS.items():
            yield f"{stem}-{kind}.{suffix}", write(table)
