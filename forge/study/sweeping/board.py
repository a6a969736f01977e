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

from forge.display.text import one_line
from forge.runs.dashboard import REDRAW_SECONDS, live_display, say
from forge.study import statistics
from forge.study.comparison import summarise
from forge.study.sweeping.grid import Grid
from forge.study.sweeping.planner import FAILED, FINISHED, PRUNED, RUNNING, Run, describe
from forge.study.sweeping.search import Search
from forge.study.tables import rounded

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
            final = _final_values(runs)
            values = final or [run.value for run in runs if run.value is not None]
            middle = rounded(float(statistics.iqm([np.array(values)]))) if values else "-"
            middle += " so far" if values and not final else ""
            bar = ProgressBar(len(runs), sum(run.progress for run in runs), width=12)
            table.add_row(Text(one_line(name)), bar, middle, tally(runs))
        return table


def tally(runs: Sequence[Run]) -> str:
    counts = collections.Counter(run.status for run in runs)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def summary(runs: Sequence[Run], metric: str, minimize: bool) -> list[dict[str, Any]]:
    """For each choice of settings that has any, the final values of its runs, best first."""
    rows: list[dict[str, Any]] = []
    all_early = all(run.too_early for run in runs if run.status == FINISHED)
    for group in _by_settings(runs).values():
        if values := _final_values([run for run in group if all_early or not run.too_early]):
            (iqm, low, high), (mean, _, _) = summarise([np.array(values)])
            row = {"settings": group[0].settings, "metric": metric, "runs": len(values)}
            row |= {"left_out": len(group) - len(values), "iqm": float(iqm), "mean": float(mean)}
            rows.append(row | {"interval": None if math.isnan(low) else [float(low), float(high)]})
    return sorted(rows, key=lambda row: row["iqm"], reverse=not minimize)


def show_summary(rows: Sequence[dict[str, Any]], runs: Sequence[Run], metric: str) -> None:
    """Settings without a value come last."""
    lines = [(f"{metric} IQM", "95% interval", "runs", "left out", "settings")]
    groups = _by_settings(runs)
    for row in rows:
        interval = " to ".join(map(rounded, row["interval"] or ())) or "-"
        name = describe(row["settings"])
        if all(run.too_early for run in groups.pop(name) if run.status == FINISHED):
            name += ", still warming up"
        lines.append((rounded(row["iqm"]), interval, str(row["runs"]), str(row["left_out"]), name))
    lines += [("-", "-", "0", str(len(group)), name) for name, group in groups.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *figures, settings in lines:
        say(one_line("  ".join([*map(str.rjust, figures, widths), settings])))


def _final_values(runs: Sequence[Run]) -> list[float]:
    """One for each seed, as a search may try the same settings twice. A pruned trial has none."""
    pruned = {run.folder.name.partition(",")[0] for run in runs if run.status == PRUNED}
    whole = [run for run in runs if run.folder.name.partition(",")[0] not in pruned]
    done = [run for run in whole if run.status == FINISHED]
    return list({run.seed: run.value for run in done if run.value is not None}.values())


def _by_settings(runs: Sequence[Run]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(describe(run.settings), []).append(run)
    return groups
