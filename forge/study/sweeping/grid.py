"""Every combination of the axes' values, with every seed."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from forge.errors import UsageError
from forge.study.sweeping.axes import as_range
from forge.study.sweeping.earlier import point
from forge.study.sweeping.folder import run_name, saved_flags
from forge.study.sweeping.planner import FINISHED, Planner, Run

MOST_RUNS = 10_000


def refuse_too_many(runs: int) -> None:
    if runs > MOST_RUNS:
        raise UsageError(f"That makes {runs:,} runs, and a sweep takes at most {MOST_RUNS:,}.")


class Grid:
    """A plan: it hands out runs, and hears how they do. Making one checks every combination."""

    def __init__(
        self, planner: Planner, axes: Mapping[str, Sequence[str]], seeds: Sequence[int]
    ) -> None:
        for name, values in axes.items():
            if as_range(values):
                raise UsageError(f"{name}={values[0]} is a range, which --search takes.")
        refuse_too_many(len(seeds) * math.prod(map(len, axes.values())))
        products = (dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values()))
        # An algorithm without some axis's setting would be there once for each of its values.
        distinct = {point(planner.check(one), axes): one for one in map(planner.read, products)}
        self._planner, self._seeds, self._points = planner, seeds, list(distinct.values())
        self.record: dict[str, Any] = {"axes": sorted(axes)}
        """What may not change when the sweep goes on."""
        self.size = len(self._points) * len(seeds)
        self.runs: list[Run] = []

    def open(self) -> int:
        """Read the folder. Gives the most runs that could train at once."""
        planner = self._planner
        # Seed by seed, so that a sweep that is cut short has tried every setting.
        for seed, settings in itertools.product(self._seeds, self._points):
            found = planner.earlier.folder_of(planner.check(settings), seed)
            name = found.name if found else run_name(settings, seed)
            self.runs.append(planner.run(name, settings, seed, may_grow=True))
        planned = {run.folder: planner.check(run.settings) for run in self.runs}
        flags = {*planner.flags, *saved_flags(planner.folder)}
        planner.earlier.refuse_unlike(planned, flags, self.runs[0].recipe.config())
        self._queue = [run for run in self.runs if run.status != FINISHED]
        return len(self._queue)

    def next_run(self) -> Run | None:
        return self._queue.pop(0) if self._queue else None

    def gives_up(self, run: Run) -> bool:
        """Hears of a run's progress, and says whether to stop it early."""
        return False

    def ended(self, run: Run) -> None:
        """Hears that a run has finished, failed or been given up."""
