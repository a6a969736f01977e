"""A sweep's worker. It trains one run at a time, in slices, so that the sweep can stop it."""

import contextlib
import math
import os
import time
import traceback
from typing import Any, NamedTuple

from forge.errors import ForgeError
from forge.runs.metrics import WARMING_UP, whole_lines
from forge.study.results import final_value, is_too_early, number, share_spent
from forge.study.sweeping.planner import Recipe
from forge.training.native import Native

SLICE_SECONDS = 0.5
STAGES = 10
"""A slice also ends at each such part of the budget, where a search judges the run."""


class News(NamedTuple):
    progress: float
    value: float | None
    last_line: dict[str, Any]
    has_metric: bool = False
    error: str | None = None
    """What ended the run, if it failed."""


class Worker:
    """A run that has finished or failed is closed by the time that its news arrives."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._smith: Native | None = None
        self._steps: list[float] = []
        self._values: list[float] = []
        self._news = News(0.0, None, {})

    def sees(self, path: str) -> bool:
        return os.path.exists(path)

    def train(self, recipe: Recipe) -> News:
        """One slice of the run, which is opened if it is not yet."""
        try:
            smith = self._smith or self._open(recipe)
            stage, deadline = self._stage, time.monotonic() + SLICE_SECONDS
            while self._stage == stage < STAGES and time.monotonic() < deadline:
                self._take(smith, smith.run())
            return self.stop() if self._stage == STAGES else self._latest()
        except (Exception, SystemExit) as error:
            with contextlib.suppress(Exception):
                self.stop()
            told = str(error) if isinstance(error, ForgeError) else traceback.format_exc()
            return self._latest()._replace(error=told)

    def interrupt(self) -> News:
        """Stop the run as Ctrl-C does, so that no tracker calls it finished."""
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            return self.stop()

    def stop(self) -> News:
        """Save the run and close it."""
        smith, self._smith = self._smith, None
        if smith is not None:
            smith.close()
        return self._latest()

    @property
    def _stage(self) -> int:
        return int(self._news.progress * STAGES)

    def _open(self, recipe: Recipe) -> Native:
        self._steps, self._values, self._news = [], [], News(0.0, None, {})
        self._smith = smith = Native(recipe.config())
        for _, line in whole_lines(smith.run_dir):
            self._take(smith, line)
        return smith

    def _take(self, smith: Native, line: dict[str, Any]) -> None:
        if is_too_early(self._news.last_line, self._metric) and WARMING_UP not in line:
            self._values = [math.nan] * len(self._values)
        value = number(line, self._metric)
        self._steps.append(line["agent_steps"])
        self._values.append(math.nan if value is None else value)
        has_metric = self._news.has_metric or value is not None
        self._news = News(min(1, share_spent(smith.config, line)), None, line, has_metric)

    def _latest(self) -> News:
        return self._news._replace(value=final_value(self._steps, self._values))
