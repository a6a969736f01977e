"""Write docs/results/benchmarks.md and its curves from the results."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from experiments.bench.venvs import ROOT
from experiments.benchmarks.rows import ROWS, SECTIONS, SPEED, WAYS, Result, Row, seeds_of
from forge.study import canvas

PAGE = ROOT / "docs/results/benchmarks.md"
TEMPLATE = Path(__file__).with_name("template.md")
TRAINERS = {"forge": "Forge", "sb3": "Stable-Baselines3", "benchmarl": "BenchMARL"}
_HEAD = "Task", "Algorithm", "Greedy", "Sampled", "Worst", "Seeds", "Steps", "Minutes", "Published"
_MEASURES = {"team_return": "team return", "return": "return per agent", "episode/won": "wins, %"}
_DIGITS = {"foraging": 3, "vmas": 2, "control": 0, "poker": 3}

Entry = tuple[Row, str, list[Result]]
"""A row, a trainer, and its seeds' results."""


def write(results: dict[str, Result]) -> None:
    (PAGE.parent / "images").mkdir(exist_ok=True)
    for section in SECTIONS:
        draw(section, results)
    PAGE.write_text(text(results))


def text(results: dict[str, Result]) -> str:
    parts = {section: _section(section, results) for section in SECTIONS}
    return TEMPLATE.read_text().format(**parts, speed=_speeds(results.get(SPEED)))


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over seeds [seeds, ...], and half the width of its 95% interval by Student's t.

    A bootstrap of three seeds could never reach beyond them. One seed gives NaN.
    """
    seeds, mean = len(values), values.mean(0)
    if seeds < 2:
        return mean, mean * np.nan
    return mean, stats.t.ppf(0.975, seeds - 1) * stats.sem(values, 0)


def draw(section: str, results: dict[str, Result]) -> None:
    """A panel for each task that has been run, and a line for each method."""
    tasks: dict[str, list[Entry]] = {}
    for entry in _with_curves(section, results):
        tasks.setdefault(entry[0].task, []).append(entry)
    file = PAGE.parent / _picture(section)
    if not tasks:
        return file.unlink(missing_ok=True)
    columns = 2 if len(tasks) == 4 else min(3, len(tasks))
    note = "Means over the seeds with 95% intervals, as played in training, with exploration."
    figure, panels = canvas.new_figure(
        SECTIONS[section], note, -(-len(tasks) // columns), columns, (3.6, 2.8)
    )
    for panel, (task, entries) in zip(panels, tasks.items(), strict=False):
        played: list[float] = []
        for row, trainer, seeds in entries:
            steps, values = _curves(row, seeds)
            mean, margin = interval(values)
            label = row.method if trainer == "forge" else TRAINERS[trainer]
            (line,) = panel.plot(steps / 1e6, mean, lw=1.3, label=label)
            played += values.min(), values.max()
            band = steps / 1e6, mean - margin, mean + margin
            panel.fill_between(*band, color=line.get_color(), alpha=0.15, lw=0)
        # The interval of a few seeds can reach far beyond any score.
        room = 0.05 * np.ptp(played) or 1
        panel.set_ylim(min(played) - room, max(played) + room)
        panel.set(xlabel="environment steps, millions", xlim=(0, None))
        panel.set_ylabel(_MEASURES.get(row.metric, row.metric))
        panel.set_title(task, size="medium")
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        if len(entries) <= 4:
            panel.legend(frameon=False, fontsize="x-small")
        elif not figure.legends:  # it would hide the curves, and all panels have these methods
            figure.legend(loc="outside center right", frameon=False, fontsize="small")
    for panel in panels[len(tasks) :]:
        panel.set_axis_off()
    canvas.save(figure, file)


def _curves(row: Row, seeds: list[Result]) -> tuple[np.ndarray, np.ndarray]:
    """The first seed's steps [points], and all seeds' values there [seeds, points]."""
    curves = [np.array(seed["curve"]).T for seed in seeds]
    steps = curves[0][0]
    return steps, _unit(row) * np.array([np.interp(steps, one[0], one[2]) for one in curves])


def _entries(section: str, results: dict[str, Result]) -> Iterator[Entry]:
    for row in (row for row in ROWS if row.section == section):
        for trainer in row.trainers:
            yield row, trainer, seeds_of(row, trainer, results)


def _with_curves(section: str, results: dict[str, Result]) -> list[Entry]:
    """Cross-play has none, since nobody plays it in training."""
    return [one for one in _entries(section, results) if one[2] and not one[0].strangers]


def _section(section: str, results: dict[str, Result]) -> str:
    entries, lines = list(_entries(section, results)), []
    for row, trainer, seeds in entries:
        method = row.method + (f", {TRAINERS[trainer]}" if row.peer else "")
        figures = _figures(row, seeds) if seeds else ["not run", *[""] * 5]
        lines.append([row.task, method, *figures, row.published])
    width = len(_HEAD) - (not any(row.published for row, _, _ in entries))
    parts = [_table(_HEAD[:width], [line[:width] for line in lines])]
    if measured := [seed for _, _, seeds in entries for seed in seeds]:
        timed = [seed for _, _, seeds in entries for seed in _timed(seeds)]
        parts.append(_machines(timed, measured))
    if _with_curves(section, results):
        parts.append(f"![Learning curves]({_picture(section)})")
    return "\n\n".join(parts)


def _figures(row: Row, seeds: Sequence[Result]) -> list[str]:
    form, cells = f",.{_DIGITS.get(row.section, 1)}f", dict.fromkeys(WAYS, "")
    ways = (way for way in WAYS if all(way in seed for seed in seeds))
    scores = {way: _unit(row) * np.array([seed[way] for seed in seeds]) for way in ways}
    for way, values in scores.items():
        mean, margin = interval(values)
        cells[way] = f"{mean:{form}}" + f" ± {margin:{form}}" * (len(seeds) > 1)
    first = next(iter(scores.values()))
    worst = first.max() if row.metric == "exploitability" else first.min()
    steps = statistics.mean(seed["env_steps"] for seed in seeds)
    length = f"{steps / 1e6:.1f}M" if steps >= 1e6 else f"{steps / 1e3:.0f}k"
    return [*cells.values(), f"{worst:{form}}", str(len(seeds)), length, _minutes(seeds)]


def _timed(seeds: Sequence[Result]) -> list[Result]:
    """The seeds that were timed, on the machine of the first of them."""
    timed = [seed for seed in seeds if seed["timed"]]
    return [seed for seed in timed if seed["hardware"] == timed[0]["hardware"]]


def _minutes(seeds: Sequence[Result]) -> str:
    if not (timed := [seed["seconds"] for seed in _timed(seeds)]):
        return ""
    seconds = statistics.mean(timed)
    return f"{seconds / 60:.1f}" + f" ({seconds:.0f} s)" * (seconds < 60)


def _unit(row: Row) -> int:
    return 100 if row.metric == "episode/won" else 1


def _speeds(result: Result | None) -> str:
    if result is None:
        return "Not run."
    head = ["Game", "Original", "1 world", f"{result['worlds']} worlds", "Times the original"]
    lines = [
        [f"`{name}`", *(f"{one:,.0f}" for one in (*rates, rates[2] / rates[0]))]
        for name, rates in result["rates"].items()
    ]
    return f"{_table(head, lines)}\n\n{_machines([result], [])}"


def _machines(timed: Sequence[Result], results: Sequence[Result]) -> str:
    hardware = "; ".join(sorted({result["hardware"] for result in timed}))
    pairs = {pair for result in results for pair in result.get("versions", {}).items()}
    versions = ", ".join(map(" ".join, sorted(pairs)))
    named = {"Timed on": hardware, "Packages:": versions}
    return " ".join(f"{label} {names}." for label, names in named.items() if names)


def _picture(section: str) -> str:
    return f"images/benchmarks-{section}.png"


def _table(head: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    top, *rest = (f"| {' | '.join(line)} |" for line in (head, *lines))
    return "\n".join([top, "|---" * len(head) + "|", *rest])
