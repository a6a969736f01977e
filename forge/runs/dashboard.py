"""Training's progress: a live display on a terminal or in a notebook, plain lines anywhere else."""

import array
import contextlib
import importlib
import logging
import math
import os
import sys
from collections.abc import Sequence
from time import monotonic
from typing import Any, Self

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from forge.text import one_line

REDRAW_SECONDS = 0.5
LINE_SECONDS = 5.0
MOST_POPULATIONS, MOST_OF_EPISODES = 8, 6
_TREND_POINTS = 32
_ROLES = ("blacksmith", "pantheon", "god", "sword")
_COLUMNS = ("score", "lifetime", "return", "entropy")


def say(text: str) -> None:
    """Print a line. A reader that has gone, as `tee` does on Ctrl-C, does not stop the run."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "w") as nowhere:
            for descriptor in (1, 2) if os.path.sameopenfile(1, 2) else (1,):
                os.dup2(nowhere.fileno(), descriptor)


def live_display(
    first: RenderableType, exits: contextlib.ExitStack, transient: bool = False
) -> Live | None:
    """A display that lasts until `exits` is closed, or None where stdout is no terminal."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not sys.stdout.isatty() or not console.is_interactive:
        return None
    terminal = sys.stderr
    live = Live(
        first,
        console=console,
        auto_refresh=False,
        transient=transient,
        redirect_stderr=terminal.isatty(),
    )
    exits.enter_context(live)
    console.show_cursor(True)  # a killed trainer could not bring it back
    # Handlers hold the stream they were made with, and would write across the display.
    for handler in logging.getLogger("forge").handlers + logging.getLogger().handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is terminal:
            handler.setStream(sys.stderr)
            exits.callback(handler.setStream, terminal)
    return live


def in_notebook() -> bool:
    return Console().is_jupyter


class _CellOutput:
    """In a notebook, what a `Live` is on a terminal. Rich's own would need ipywidgets."""

    def __init__(self, first: RenderableType) -> None:
        self.console = Console()
        self._handle = importlib.import_module("IPython.display").display(first, display_id=True)

    def update(self, shown: RenderableType, refresh: bool) -> None:
        self._handle.update(shown)


class Dashboard(contextlib.ExitStack):
    """A run's progress, during a `with` block. Call `show` after every update."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title
        self._trends = {name: array.array("d") for name in ("score", "lifetime")}
        self._undrawn: tuple[dict[str, Any], float, float | None] | None = None
        self._next_draw = -math.inf
        self._memory_mb: float | None = None

    def __enter__(self) -> Self:
        first = self._panel(Text("Playing the first update..."))
        self._live = _CellOutput(first) if in_notebook() else live_display(first, self)
        if self._live is None:
            say(self._title)
        self.callback(self._draw)
        return self

    def show(self, metrics: dict[str, Any], progress: float, seconds_left: float | None) -> None:
        """Take one update's metrics, and the share of the budget that is spent."""
        for name in _of_episodes(metrics):
            if name not in self._trends and len(self._trends) < 2 + MOST_OF_EPISODES:
                self._trends[name] = array.array("d")
        for name, trend in self._trends.items():
            if (value := metrics.get(name)) is not None and math.isfinite(value):
                trend.append(value)
        self._memory_mb = metrics.get("memory_mb") or self._memory_mb
        self._undrawn = (metrics, min(max(progress, 0.0), 1.0), seconds_left)
        if monotonic() >= self._next_draw:
            self._draw()

    def _draw(self) -> None:
        if self._undrawn is None:
            return
        state, self._undrawn = self._undrawn, None
        self._next_draw = monotonic() + (REDRAW_SECONDS if self._live else LINE_SECONDS)
        if self._live:
            self._live.update(self._display(self._live.console, *state), refresh=True)
        else:
            say(_line(*state))

    def _display(
        self, console: Console, metrics: dict[str, Any], progress: float, left: float | None
    ) -> Panel:
        levels = "_.-=*#" if console.options.ascii_only else "▁▂▃▄▅▆▇█"
        bar = Table.grid(padding=(0, 2), expand=True)
        bar.add_column(ratio=1)
        bar.add_row(ProgressBar(1.0, progress), f"{progress:.0%}  {_clock(left)} left")
        memory = f"  {self._memory_mb:,.0f} MB" if self._memory_mb else ""
        rows = [Text(_counters(metrics) + memory), Text()]
        width = min(max(9, *map(len, self._trends)), 32)
        for name, trend in self._trends.items():
            if trend:
                value = f"{one_line(name):<{width}.{width}} {_number(trend[-1]):>9}  "
                rows.append(Text.assemble((value, "bold"), (_sparkline(trend, levels), "green")))
        times = _time_rows(metrics)
        room = console.height - len(rows) - len(times) - 7  # the frame, bar, heading and "more"
        rows += _population_rows(metrics.get("populations") or {}, min(room, MOST_POPULATIONS))
        # One text lays out several times faster than tables do.
        body = Text("\n", no_wrap=True, overflow="crop").join(rows + times)
        return self._panel(Group(bar, body))

    def _panel(self, body: RenderableType) -> Panel:
        return Panel(body, title=Text(self._title), title_align="left", width=80)


def _sparkline(values: Sequence[float], levels: str) -> str:
    """A whole run's values as a few means, each drawn as one of `levels`."""
    parts = np.array_split(np.asarray(values), min(len(values), _TREND_POINTS))
    means = [part.mean() for part in parts]
    low, span = min(means), (max(means) - min(means)) or 1.0
    return "".join(levels[round((mean - low) / span * (len(levels) - 1))] for mean in means)


def _population_rows(populations: dict[Any, dict[str, Any]], most: int) -> list[Text]:
    if len(populations) < 2 or most < 1:
        return []
    rows = [Text(), _row("population", _COLUMNS, "dim")]
    for name, values in list(populations.items())[:most]:
        rows.append(_row(str(name), tuple(_number(values.get(key)) for key in _COLUMNS)))
    if len(populations) > most:
        rows.append(Text(f"and {len(populations) - most} more in TensorBoard", "dim"))
    return rows


def _time_rows(metrics: dict[str, Any]) -> list[Text]:
    roles = tuple(role for role in _ROLES if f"time/{role}/running" in metrics)
    rows = [Text(), _row("ms per update", roles, "dim")]
    for state in ("running", "waiting"):
        seconds = (metrics.get(f"time/{role}/{state}") or 0.0 for role in roles)
        rows.append(_row(state, tuple(f"{1000 * each:,.0f}" for each in seconds)))
    return rows if roles else []


def _row(name: str, cells: tuple[str, ...], style: str = "") -> Text:
    row = Text(one_line(name), style)
    row.truncate(22, overflow="crop", pad=True)
    return row.append("".join(f"{cell:>12}" for cell in cells))


def _line(metrics: dict[str, Any], progress: float, seconds_left: float | None) -> str:
    names = "score", "lifetime", *_of_episodes(metrics)[:MOST_OF_EPISODES]
    scores = "  ".join(f"{one_line(name)} {_number(metrics.get(name))}" for name in names)
    return f"{progress:4.0%}  {_counters(metrics)}  {scores}  {_clock(seconds_left)} left"


def _of_episodes(metrics: dict[str, Any]) -> list[str]:
    """The figures of episodes that have a value and say more than the others, by importance."""
    names = [name for name, value in metrics.items() if value is not None]
    sides = [name for name in names if name.startswith("side/") and name.endswith("/return")]
    returns = sides if 1 < len(sides) < MOST_OF_EPISODES - 1 else []
    if not returns and metrics.get("team_return") not in (None, metrics.get("return")):
        returns = ["team_return"]
    return returns + [name for name in names if name.startswith("episode/")]


def _counters(metrics: dict[str, Any]) -> str:
    return (
        f"update {metrics.get('update', 0):,}  {_number(metrics.get('agent_steps'))} agent-steps  "
        f"{_number(metrics.get('agent_steps_per_s'))} agent-steps/s"
    )


def _number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "-"
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _clock(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return "-:--"
    minutes, second = divmod(max(round(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02d}:{second:02d}" if hours else f"{minute}:{second:02d}"
