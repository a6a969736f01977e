"""What runs have recorded: finds them in a folder, and reads their metrics as curves."""

import bisect
import itertools
import logging
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forge.config.fields import BUDGETS, Config
from forge.errors import UsageError, suggest
from forge.runs import checkpoints
from forge.runs.metrics import WARMING_UP, numbers, shown, whole_lines
from forge.training.stopping import progress

AXES = {
    "agent_steps": "agent-steps",
    "env_steps": "environment steps",
    "seconds": "seconds of training",
    "update": "updates",
}
"""The metrics that only grow, with their names in words."""
_CURVE_POINTS = 100
_DEEPEST = 3

log = logging.getLogger(__name__)


@dataclass
class Result:
    """A run's saved config, and some of its metrics by update: [updates], NaN where null."""

    folder: Path
    settings: dict[str, Any]
    columns: dict[str, np.ndarray]
    last_line: dict[str, Any]
    saved_line: dict[str, Any]
    """That of the checkpoint's update. Either is empty if there is none."""

    @classmethod
    def read(cls, checkpoint: checkpoints.Checkpoint, metrics: Collection[str]) -> "Result":
        names, settings = list({*AXES, *metrics}), checkpoint.meta["config"]
        last: dict[str, Any] = {}
        rows, early, saved = [], [], last
        try:
            for _, last in whole_lines(checkpoint.run):
                rows.append([number(shown(last), name) for name in names])
                if WARMING_UP in last:
                    early.append([number(last, name) for name in names])
                if last["update"] == checkpoint.update:
                    saved = last
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if len(early) == len(rows) and early != rows:
            log.warning(f"{checkpoint.run} is so short that its lifetime is still far too high.")
            rows = early
        columns = np.array(rows, float).reshape(-1, len(names)).T
        return cls(checkpoint.run, settings, dict(zip(names, columns, strict=True)), last, saved)

    @property
    def finished(self) -> bool:
        """Whether the checkpoint has spent the run's budget."""
        budget = Config(**{name: self.settings[name] for name in BUDGETS})
        return bool(self.saved_line) and share_spent(budget, self.saved_line) >= 1

    def has(self, metric: str) -> bool:
        return bool(np.isfinite(self.columns[metric]).any())

    def curve(self, metric: str, x: str) -> np.ndarray:
        """[2, points]: x and the metric, at the updates that have both."""
        points = np.stack([self.columns[x], self.columns[metric]])
        return points[:, np.isfinite(points).all(0)]

    def final(self, metric: str) -> float | None:
        return final_value(*self.curve(metric, "agent_steps").tolist())


def final_value(steps: Sequence[float], values: Sequence[float]) -> float | None:
    """What a run is judged by: its mean value over the last tenth of its agent-steps."""
    return float(np.mean(values[bisect.bisect(steps, 0.9 * steps[-1]) :])) if values else None


def share_spent(config: Config, metrics: Mapping[str, Any]) -> float:
    """Of the config's budget after that update, with the seconds of all launches."""
    return progress(
        config, steps=metrics["agent_steps"], updates=metrics["update"], seconds=metrics["seconds"]
    )


def number(metrics: Mapping[str, Any], name: str) -> float | None:
    """An update's finite number of that name. Slashes lead into nested metrics."""
    if isinstance(value := metrics.get(name), int | float):
        return value if math.isfinite(value) else None
    for key, nested in metrics.items() if "/" in name else ():
        if isinstance(nested, dict) and name.startswith(f"{key}/"):
            return number(nested, name[len(key) + 1 :])
    return None


def no_such_metric(name: str, line: dict[str, Any]) -> UsageError:
    known = [key for key in numbers(line) if not key.startswith(("time/", "populations/"))]
    hint = suggest(name, numbers(line))
    listed = f" There are: {', '.join(known)}." if known else ""
    return UsageError(f"No run has a value for the metric '{name}'.{hint}{listed}")


def runs_inside(name: str) -> list[Path]:
    """The runs in a folder that is no run itself, such as a sweep's."""
    folder = Path(os.path.expanduser(name))
    is_checkpoint = os.path.exists(folder / checkpoints.MANIFEST)
    if not name or is_checkpoint or folder.name == checkpoints.FOLDER:
        return []
    return [run for run in _runs_below(folder, _DEEPEST) if run != folder]


def _runs_below(folder: Path, depth: int) -> Iterator[Path]:
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)):
        return
    if checkpoints.listed(folder):
        yield folder
    elif depth:
        for inner in sorted(folder.glob("[!.]*")):
            yield from _runs_below(inner, depth - 1)


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The x that all the curves cover, [points], and their values there, [points, curves]."""
    curves = [curve for curve in curves if curve.size]
    if not curves:
        return np.empty(0), np.empty((0, 0))
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    places = np.unique(np.concatenate([x[(first <= x) & (x <= last)] for x, _ in curves]))
    if len(places) <= _CURVE_POINTS:
        return places, np.stack([np.interp(places, x, y) for x, y in curves], axis=1)
    edges = np.linspace(first, last, _CURVE_POINTS + 1)
    middles = (edges[:-1] + edges[1:]) / 2
    return middles, np.stack([binned(curve, edges) for curve in curves], axis=1)


def binned(curve: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A curve's mean between each two edges. Where it has no point, it is interpolated."""
    x, y = curve
    means = np.interp((edges[:-1] + edges[1:]) / 2, x, y)
    for index, (start, end) in enumerate(itertools.pairwise(np.searchsorted(x, edges, "right"))):
        if start < end:
            means[index] = y[start:end].mean()
    return means
