"""Decides what a report holds: which runs count, and which files they give."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from forge.config import Config
from forge.config.fields import BUDGETS
from forge.errors import UsageError
from forge.play.watched_match import short_names
from forge.populations.players import BASELINES
from forge.runs import checkpoints
from forge.study import charts, marl_eval, tables
from forge.study.comparison import Comparison
from forge.study.maps.playing import draw_maps, offers_map, why_no_maps
from forge.study.results import AXES, Result, no_such_metric, runs_inside
from forge.study.sweeping.folder import saved_axes

Files = Iterator[tuple[str, Any]]
"""A figure after its file's stem, or text after its file's name."""

_LONGEST_STEM = 50

log = logging.getLogger(__name__)


class Report:
    """Finds and reads every run before anything is drawn.

    A folder of runs, or a `metric`, asks for a comparison. Only a run that is named gets maps.
    """

    def __init__(self, names: Sequence[str], metric: str | None, x: str) -> None:
        inside = {name: [] if name in BASELINES else runs_inside(name) for name in names}
        self._named = [name for name in names if not inside[name]]
        self.compares = metric is not None or any(inside.values())
        self._metric, self._x = metric or "score", x
        self._found = {
            name: checkpoints.find(name, []) for name in self._named if name not in BASELINES
        }
        results = [self._read(checkpoint) for checkpoint in self._found.values()]
        results += self._whole([str(run) for runs in inside.values() for run in runs])
        self._results = list({result.folder: result for result in results}.values())
        self._axes = {axis for one in self._results for axis in saved_axes(one.folder.parent)}
        if self.compares and not self._results:
            raise UsageError("There is no trained run to compare. Name a RUN, or a folder of runs.")
        if lacking := [one for one in self._results if one.last_line and not one.has(x)]:
            raise UsageError(f"{lacking[0].folder} has not recorded {AXES[x]}. Choose another --x.")

    def files(self, given: Config, ticks: int, seed: int) -> Files:
        if not (self._results or offers_map(given)):
            raise UsageError("A baseline has only maps, which need a world with tiles. Name a RUN.")
        if self.compares:
            yield from _comparison_files(self._comparison())
        if self._results:
            yield "curves", charts.overview(Comparison(self._results, "score", self._x, self._axes))
        names = short_names(self._named)
        for run, name, stem in zip(self._named, names, stems(names), strict=True):
            if why := why_no_maps(self._found.get(run), given):
                log.info("%s gets no maps: %s", name, why)
                continue
            for kind, figure in draw_maps(run, name, given, ticks, seed):
                yield f"{stem}-{kind}", figure

    def _read(self, checkpoint: checkpoints.Checkpoint) -> Result:
        return Result.read(checkpoint, [self._metric, *charts.OVERVIEW])

    def _whole(self, runs: Sequence[str]) -> list[Result]:
        """Those that have finished, if any has. A stump would cut its method's line short."""
        results = []
        for run in runs:
            try:
                results.append(self._read(checkpoints.find(run, [])))
            except UsageError as error:
                log.warning(f"Left out: {error}")
        finished = [result for result in results if result.finished]
        if finished:
            _left_out([one for one in results if not one.finished], "short of their budget")
        elif results:
            log.warning("No run has spent its budget yet, so each counts as far as it has come.")
        return finished or results

    def _comparison(self) -> Comparison:
        metric = self._metric
        results = [result for result in self._results if result.has(metric)]
        if not results:
            raise no_such_metric(metric, self._results[0].last_line)
        _left_out([one for one in self._results if not one.has(metric)], f"without a {metric}")
        study = Comparison(results, metric, self._x, self._axes)
        for env in study.envs:
            runs = [run for cell, runs in study.cells.items() if cell[1] == env for run in runs]
            if len({tuple(run.settings[name] for name in BUDGETS) for run in runs}) > 1:
                log.warning(f"The runs in {env} had unequal budgets. Each is judged at its end.")
            if env not in study.shared:
                log.warning(f"Some method has no run in {env}, so the aggregates go without it.")
        for (method, env), runs in study.cells.items():
            if len({run.settings["seed"] for run in runs}) < len(runs):
                log.warning(
                    f"Runs of {method} in {env} share a seed: its intervals are too narrow."
                )
        return study


def stems(names: Sequence[str]) -> list[str]:
    """For file names, and all different. A name that needs no change goes first."""
    plain = [re.sub(r"[^\w.]", "-", name).strip("-") or "run" for name in names]
    plain = [stem if len(stem.encode()) < 200 else stem[-_LONGEST_STEM:] for stem in plain]
    chosen: dict[int, str] = {}
    for index in sorted(range(len(names)), key=lambda index: plain[index] != names[index]):
        taken, stem, copy = {stem.casefold() for stem in chosen.values()}, plain[index], 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{plain[index]}-{copy}"
        chosen[index] = stem
    return [chosen[index] for index in range(len(names))]


def _comparison_files(study: Comparison) -> Files:
    (stem,) = stems([study.metric])
    yield f"{stem}-curves", charts.learning_curves(study)
    if study.shared:
        yield f"{stem}-aggregates", charts.aggregates(study)
        yield f"{stem}-profiles", charts.profiles(study)
        if study.improvements:
            yield f"{stem}-improvement", charts.improvements(study)
        yield f"{stem}-marl-eval.json", json.dumps(marl_eval.raw_data(study)) + "\n"
    for kind, table in tables.tables(study):
        for suffix, write in tables.FORMATS.items():
            yield f"{stem}-{kind}.{suffix}", write(table)


def _left_out(results: Sequence[Result], why: str) -> None:
    if results:
        names = "; ".join(tables.one_line(result.folder.name) for result in results)
        log.warning(f"Left out, {why}: {names}")
