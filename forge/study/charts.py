"""The figures that compare methods. Each function returns a matplotlib Figure."""

import functools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from forge.config.scores import is_of_episodes
from forge.envs import pictures
from forge.errors import require
from forge.study import statistics
from forge.study.canvas import literal, new_figure
from forge.study.comparison import Band, Comparison
from forge.study.results import AXES
from forge.study.statistics import Estimate

OVERVIEW = {
    "score": "score",
    "entropy": "entropy (nats)",
    "explained_variance": "explained variance of the returns",
    "agent_steps_per_s": "agent-steps per second",
}
SIDE_RETURN = "team_return"
_SCORES = {"lifetime": "lifetime in steps", "return": "return per life"}
_ON_WHITE = (*pictures.POPULATIONS[:4], *pictures.POPULATIONS[5:7], pictures.INK)
_LABEL_LETTERS = 44
_LETTER_INCHES, _ROW_INCHES = 0.08, 0.22
_THRESHOLDS = 200


def overview(study: Comparison) -> Any:
    """Four metrics that show how training went, with a line for each method in each world."""
    several = len(study.envs) > 1
    names = [f"{env}: {method}" if several else method for method, env in study.cells]
    note = _about_lines(study)
    title = "Learning curves" if several else f"Learning curves in {study.envs[0]}"
    figure, panels = _with_legend(title, note, names, 2, 2)
    for panel, (metric, label) in zip(panels, OVERVIEW.items(), strict=True):
        if metric == "score" and _scores_shares(study):
            metric, label = SIDE_RETURN, "the side's return per episode"
        for index, (method, env) in enumerate(study.cells):
            _line(panel, study.curve(method, [env], metric), index)
        _along_x(panel, study, _metric_name(study) if metric == "score" else label)
    return figure


def _scores_shares(study: Comparison) -> bool:
    """Whether all runs are of one side, and are scored by a member's share of its return."""
    return all(
        run.settings.get("score") == "return"
        and sum(key.startswith("side/") and key.endswith("/return") for key in run.last_line) == 1
        and run.last_line.get(SIDE_RETURN) not in (None, run.last_line.get("return"))
        for runs in study.cells.values()
        for run in runs
    )


def learning_curves(study: Comparison) -> Any:
    """A panel for each environment, and one for them all."""
    views = {env: [env] for env in study.envs}
    note = _about_lines(study)
    if study.normalised:
        views[f"{len(study.shared)} environments together"] = study.shared
        note += _about_scale(study)
    columns = 2 if len(views) == 4 else min(3, len(views))
    rows = -(-len(views) // columns)
    figure, panels = _with_legend("Learning curves", note, study.methods, rows, columns)
    for panel, (title, envs) in zip(panels, views.items(), strict=False):
        for index, method in enumerate(study.methods):
            if (method, envs[0]) in study.cells:
                _line(panel, study.curve(method, envs), index)
        panel.set_title(_wrapped(title), size="medium")
        _along_x(panel, study, _metric_name(study, envs, len(envs) > 1))
    for panel in panels[len(views) :]:
        panel.set_axis_off()
    return figure


def aggregates(study: Comparison) -> Any:
    note = f"Bars are 95% bootstrap intervals over {_runs(study)}. {_about_finals(study)}"
    figure, panels = _with_rows(_title("Final values", study), note, study.methods, 2)
    for place, (panel, title) in enumerate(
        zip(panels, ("interquartile mean", "mean"), strict=True)
    ):
        _bars(panel, [pair[place] for pair in study.aggregates.values()], range(len(study.methods)))
        panel.set_title(title, size="medium")
        panel.set_xlabel(_final_name(study))
    return figure


def profiles(study: Comparison) -> Any:
    note = f"Bands are 95% bootstrap intervals over {_runs(study)}. {_about_finals(study)}"
    title = _title("Performance profiles", study)
    figure, (panel,) = _with_legend(title, note, study.methods, 1, 1)
    finals = np.concatenate([task for scores in study.scores.values() for task in scores])
    margin = 0.03 * (np.ptp(finals) or 1)
    thresholds = np.linspace(finals.min() - margin, finals.max() + margin, _THRESHOLDS)
    better = functools.partial(statistics.profile, thresholds=-study.rank(thresholds))
    for index, scores in enumerate(study.scores.values()):
        merits = [-study.rank(task) for task in scores]
        _line(panel, (thresholds, statistics.estimate(better, merits)), index)
    side = "below" if study.minimize else "above"
    panel.set(xlabel=_final_name(study), ylabel=f"share of runs {side} that value")
    return figure


def improvements(study: Comparison) -> Any:
    note = (
        f"Bars are 95% bootstrap intervals over {_runs(study)}. Runs are compared within an "
        "environment, by the mean of their last tenth, and a tie counts half."
        + _about_left_out(study.not_aggregated)
    )
    names = [
        f"{one}  {'<' if study.minimize else '>'}  {other}" for one, other in study.improvements
    ]
    figure, (panel,) = _with_rows(_title("Probability of improvement", study), note, names, 1)
    colours = [study.methods.index(one) for one, _ in study.improvements]
    _bars(panel, list(study.improvements.values()), colours)
    panel.axvline(0.5, color="0.4", linestyle=":")
    better = "lower" if study.minimize else "higher"
    chance = f"chance that a run of the first has the {better} {study.metric}"
    panel.set(xlim=(-0.02, 1.02), xlabel=_wrapped(chance))
    return figure


# Words


def _title(kind: str, study: Comparison) -> str:
    where = f"{len(study.shared)} environments" if study.normalised else study.shared[0]
    return f"{kind} in {where}"


def _metric_name(study: Comparison, envs: Sequence[str] = (), normalised: bool = False) -> str:
    """The metric, with what `score` stands for in these runs."""
    name = study.metric
    if name == "score":
        cells = (runs for (_, env), runs in study.cells.items() if env in envs or not envs)
        kinds = {str(run.settings.get("score")) for runs in cells for run in runs}
        meanings = {
            kind if is_of_episodes(kind) else _SCORES.get(kind, "the config's function")
            for kind in kinds
        }
        name = f"score ({' or '.join(sorted(meanings))})"
    return _wrapped(f"normalised {name}" if normalised else name)


def _final_name(study: Comparison) -> str:
    return _metric_name(study, study.shared, study.normalised)


def _runs(study: Comparison) -> str:
    counts = [len(runs) for runs in study.cells.values()]
    few, many = min(counts), max(counts)
    amount = f"{few} runs" if few == many else f"{few} to {many} runs"
    each = " per environment" if len(study.envs) > 1 else ""
    return amount + each + (" (a single run has none)" if few == 1 else "")


def _about_lines(study: Comparison) -> str:
    if all(len(runs) == 1 for runs in study.cells.values()):
        return "Each line is one run." + _about_left_out(study.runs_left_out)
    return (
        f"Lines are interquartile means, and bands 95% bootstrap intervals, over {_runs(study)}. "
        "A line ends where its shortest run does." + _about_left_out(study.runs_left_out)
    )


def _about_finals(study: Comparison) -> str:
    scale = _about_scale(study) if study.normalised else ""
    lower = " Lower is better." * study.minimize
    lost = _about_left_out(study.not_aggregated)
    return f"A run's value is the mean of its last tenth.{lower}{scale}{lost}"


def _about_left_out(runs: int) -> str:
    return f" Runs left out: {runs}." if runs else ""


def _about_scale(study: Comparison) -> str:
    return f" Normalised, 0 and 1 are the lowest and highest {study.metric} seen in an environment."


def _wrapped(text: str) -> str:
    return literal(textwrap.fill(text, _LABEL_LETTERS))


# Drawing


def _style(index: int) -> Mapping[str, str]:
    turn, colour = divmod(index, len(_ON_WHITE))
    return {"color": _ON_WHITE[colour], "linestyle": ("-", "--", ":")[turn % 3]}


def _room(names: Sequence[str]) -> tuple[float, float]:
    """The inches that a list of labels takes, across and down."""
    lines = [line for name in names for line in _wrapped(name).splitlines()]
    return _LETTER_INCHES * max(map(len, lines)), _ROW_INCHES * len(lines)


def _with_legend(
    title: str, note: str, names: Sequence[str], rows: int, columns: int
) -> tuple[Any, Any]:
    across, down = _room(names)
    size = 4.4 if columns > 1 else 5.6, max(3.4, (down + 1.5) / rows)
    figure, panels = new_figure(title, note, rows, columns, size, spare=across + 0.7)
    line = require("matplotlib.lines", "view").Line2D
    samples = [line([], [], **_style(index)) for index in range(len(names))]
    figure.legend(samples, map(_wrapped, names), loc="outside right center", frameon=False)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels


def _with_rows(title: str, note: str, names: Sequence[str], columns: int) -> tuple[Any, Any]:
    across, down = _room(names)
    figure, panels = new_figure(title, note, 1, columns, (4, 1.5 * down + 1.5), spare=across)
    for panel in panels:
        panel.set_yticks(range(len(names)), [_wrapped(name) for name in names])
        panel.tick_params(left=False, labelleft=panel is panels[0])
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.grid(axis="x", alpha=0.25)
    return figure, panels


def _line(panel: Any, curve: Band, index: int) -> None:
    places, (value, low, high) = curve
    panel.plot(places, value, marker="o" if len(places) == 1 else None, **_style(index))
    panel.fill_between(places, low, high, alpha=0.2, lw=0, color=_style(index)["color"])


def _bars(panel: Any, estimates: Sequence[Estimate], colours: Sequence[int]) -> None:
    panel.use_sticky_edges = False
    for row, ((value, low, high), index) in enumerate(zip(estimates, colours, strict=True)):
        panel.barh(row, high - low, 0.6, low, color=_style(index)["color"], alpha=0.6)
        panel.plot([value, value], [row - 0.3, row + 0.3], color=pictures.INK)


def _along_x(panel: Any, study: Comparison, label: str) -> None:
    panel.set(xlabel=AXES[study.x], ylabel=label)
    if study.x != "seconds":
        panel.xaxis.set_major_formatter(require("matplotlib.ticker", "view").EngFormatter(sep=""))
