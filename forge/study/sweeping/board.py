"""A sweep's progress: a live table on a terminal, plain lines anywhere else. And its summary."""

import collections
import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from forge.runs.dashboard import REDRAW_SECONDS, live_display, say
from forge.study import statistics
from forge.study.comparison import summarise
from forge.study.sweeping.grid import Grid
from forge.study.sweeping.planner import FAILED, FINISHED, PRUNED, RUNNING, Run, describe
from forge.study.sweeping.search import Search
from forge.study.tables import one_line, rounded

LINE_SECONDS = 30.0


class Board(contextlib.ExitStack):
    """Call `draw` as often as you like; it decides when to."""

    def __init__(self, plan: Grid | Search, metric: str) -> None:
        super().__init__()
        self._plan, self._metric, self._drawn_at = plan, metric, time.monotonic()

    def __enter__(self) -> Self:
        self._live = live_display(Text(), self, transient=True)
        return self

    def announce(self, run: Run) -> None:
        """A run has started or ended."""
        if run.status == FAILED:
            say(one_line(f"failed    {run.folder.name}: {run.error}"))
        elif self._live is None:
            shown = run.value is not None and run.status != RUNNING
            value = f"  {self._metric} {rounded(run.value)}" if shown else ""
            say(one_line(f"{run.status:<10}{run.folder.name}{value}"))

    def draw(self) -> None:
        if time.monotonic() - self._drawn_at < (REDRAW_SECONDS if self._live else LINE_SECONDS):
            return
        self._drawn_at = time.monotonic()
        if self._live:
            self._live.update(self._table(self._live.console.height - 4), refresh=True)
        else:
            say(self._totals())

    def _totals(self) -> str:
        runs = self._plan.runs
        done = sum(1 if run.status in (FAILED, PRUNED) else run.progress for run in runs)
        return f"{done / max(self._plan.size, len(runs)):4.0%}  {tally(runs)}"

    def _table(self, room: int) -> Table:
        groups = list(_by_settings(self._plan.runs).items())
        if len(groups) > room:
            groups.sort(key=lambda group: all(run.status != RUNNING for run in group[1]))
        table = Table(box=None, title=Text(self._totals(), "bold"), title_justify="left")
        for head in ("settings", "progress", self._metric, "runs"):
            table.add_column(Text(head), no_wrap=head != "settings", overflow="fold")
        for name, runs in groups[: max(1, room)]:
            values = [run.value for run in runs if run.value is not None]
            middle = rounded(float(statistics.iqm([np.array(values)]))) if values else "-"
            bar = ProgressBar(len(runs), sum(run.progress for run in runs), width=12)
            table.add_row(Text(one_line(name)), bar, middle, tally(runs))
        return table


def tally(runs: Sequence[Run]) -> str:
    counts = collections.Counter(run.status for run in runs)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def summary(runs: Sequence[Run], metric: str, minimize: bool) -> list[dict[str, Any]]:
    """For each choice of settings, the final values of its finished runs. The best comes first."""
    rows: list[dict[str, Any]] = []
    for group in _by_settings(runs).values():
        values = [run.value for run in group if run.status == FINISHED and run.value is not None]
        if values and all(run.status != PRUNED for run in group):
            (iqm, low, high), (mean, _, _) = summarise([np.array(values)])
            row = {"settings": group[0].settings, "runs": len(values), "metric": metric}
            interval = None if math.isnan(low) else [float(low), float(high)]
            rows.append(row | {"iqm": float(iqm), "interval": interval, "mean": float(mean)})
    return sorted(rows, key=lambda row: row["iqm"], reverse=not minimize)


def show_summary(rows: Sequence[dict[str, Any]]) -> None:
    lines = [(f"{rows[0]['metric']} IQM", "95% interval", "runs", "settings")] if rows else []
    for row in rows:
        interval = " to ".join(map(rounded, row["interval"] or ())) or "-"
        lines.append((rounded(row["iqm"]), interval, str(row["runs"]), describe(row["settings"])))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *figures, settings in lines:
        say(one_line("  ".join([*map(str.rjust, figures, widths), settings])))


def _by_settings(runs: Sequence[Run]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(describe(run.settings), []).append(run)
    return groups
