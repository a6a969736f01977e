"""The report's figures. Each function returns a matplotlib Figure, and none needs a screen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from forge.errors import require
from forge.survival_layout import STYLES
from forge.view import palette
from forge.view.pictures import backdrop, land
from forge.view.survey import Survey

Metrics = Sequence[Mapping[str, Any]]
"""One run's lines of metrics.jsonl."""

_CURVES = {
    "score": "score",
    "entropy": "entropy (nats)",
    "explained_variance": "explained variance",
    "agent_steps_per_s": "agent-steps per second",
}
_CURVE_POINTS = 200
_ON_WHITE = (*palette.POPULATIONS[:4], *palette.POPULATIONS[5:7], palette.INK)


def band(runs: Sequence[Metrics], key: str) -> tuple[np.ndarray, np.ndarray]:
    """Agent-steps [points] that all the runs cover, and a metric there [runs, points]."""
    known = ([(m["agent_steps"], m[key]) for m in run if m.get(key) is not None] for run in runs)
    curves = [np.array(points, float).T for points in known if points]
    if not curves:
        return np.empty(0), np.empty((0, 0))
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    steps = np.unique(np.concatenate([x[(first <= x) & (x <= last)] for x, _ in curves]))
    values = np.array([np.interp(steps, x, y) for x, y in curves])
    if len(steps) <= _CURVE_POINTS:
        return steps, values
    bins = np.array_split(np.arange(len(steps)), _CURVE_POINTS)
    return np.array([steps[b].mean() for b in bins]), np.stack(
        [values[:, b].mean(1) for b in bins], axis=1
    )


def learning_curves(groups: Mapping[str, Sequence[Metrics]]) -> Any:
    """Each group's mean, in a band from its lowest run to its highest."""
    figure, panels = _figure("Learning curves", 2, 2, (4.8, 3.2))
    for panel, (key, label) in zip(panels, _CURVES.items(), strict=True):
        for index, runs in enumerate(groups.values()):
            steps, values = band(runs, key)
            turn, colour = divmod(index, len(_ON_WHITE))
            style = {"color": _ON_WHITE[colour], "linestyle": ("-", "--", ":")[turn % 3]}
            mean = values.mean(0) if len(steps) else []
            panel.plot(steps, mean, marker="o" if len(steps) == 1 else None, **style)
            if len(steps) and len(values) > 1:
                panel.fill_between(steps, values.min(0), values.max(0), alpha=0.2, lw=0, **style)
        panel.set(xlabel="agent-steps", ylabel=label)
        panel.xaxis.set_major_formatter(require("matplotlib.ticker", "view").EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    panels[0].legend(panels[0].lines, map(_literal, groups), frameon=False)
    return figure


def exploration_map(survey: Survey, title: str) -> Any:
    visits = survey.visits.sum(0)
    figure, (panel,) = _figure(f"{title}: where agents went", 1, 1, (6.4, 5.6))
    image = _over_map(panel, survey, _nonzero(visits), cmap="magma", norm="log")
    figure.colorbar(image, label="visits; grey tiles had none")
    return figure


def niche_maps(survey: Survey, names: Sequence[str], title: str) -> Any:
    """Each population's share of the visits to each tile."""
    columns = min(len(names), 4)
    heading = f"{title}: each population's share of a tile's visits"
    figure, panels = _figure(heading, -(-len(names) // columns), columns, (3, 3.1))
    shares = survey.visits / _nonzero(survey.visits.sum(0))
    for panel, name, share in zip(panels, names, shares, strict=False):
        image = _over_map(panel, survey, share, cmap="magma", vmin=0, vmax=1)
        panel.set_title(_literal(f"population {name}"), size="medium")
    for panel in panels:
        panel.set_axis_off()
    figure.colorbar(image, ax=panels, label="share of visits", shrink=0.8)
    return figure


def value_map(survey: Survey, title: str) -> Any:
    figure, (panel,) = _figure(f"{title}: value over the map", 1, 1, (6.4, 5.6))
    low, high = np.nanpercentile(survey.mean_value, [2, 98])
    image = _over_map(panel, survey, survey.mean_value, cmap="viridis", vmin=low, vmax=high)
    figure.colorbar(image, label="mean value of the agents on a tile", extend="both")
    return figure


def neighbour_maps(changes: Mapping[str, np.ndarray], title: str) -> Any:
    """`changes` has for each population [2, view, view]: with a friend, and with a stranger."""
    heading = f"{title}: change in value with a second agent at each offset"
    figure, panels = _figure(heading, 2, len(changes), (2.1, 2.3))
    limit = max(np.abs(change).max() for change in changes.values()) or 1
    for row, kind in zip(panels.reshape(2, -1), (0, 1), strict=True):
        for panel, (name, change) in zip(row, changes.items(), strict=True):
            image = _around_agent(panel, change[kind], cmap="RdBu", vmin=-limit, vmax=limit)
            panel.set_title(_literal(f"{name}, {('friend', 'stranger')[kind]}"), size="medium")
    figure.colorbar(image, ax=panels, label="value, less the value alone")
    return figure


def attack_maps(survey: Survey, title: str) -> Any:
    figure, panels = _figure(f"{title}: hits by the target's offset", 1, 3, (3.8, 3.6))
    for panel, style, hits in zip(panels, STYLES[1:], survey.attacks, strict=True):
        image = _around_agent(panel, hits, cmap="Oranges", vmin=0, vmax=max(1, hits.max()))
        panel.set_title(f"{style}: {hits.sum():,} hits", size="medium")
        figure.colorbar(image, shrink=0.8)
    return figure


def _figure(title: str, rows: int, columns: int, panel: tuple[float, float]) -> tuple[Any, Any]:
    size = max(6.4, panel[0] * columns), panel[1] * rows
    figure = require("matplotlib.figure", "view").Figure(size, dpi=130, layout="constrained")
    figure.suptitle(_literal(title), wrap=True)
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


def _over_map(panel: Any, survey: Survey, amounts: np.ndarray, **style: Any) -> Any:
    shown = land(survey.tiles)
    panel.set_axis_off()
    panel.imshow(backdrop(survey.tiles)[shown], interpolation="nearest")
    return panel.imshow(amounts[shown], interpolation="nearest", **style)


def _around_agent(panel: Any, amounts: np.ndarray, **style: Any) -> Any:
    reach = len(amounts) // 2
    edge, marks = reach + 0.5, [-reach, 0, reach]
    image = panel.imshow(amounts, extent=(-edge, edge, edge, -edge), **style)
    panel.plot(0, 0, "o", color="white", markeredgecolor=palette.INK, markersize=5)
    panel.set(xticks=marks, yticks=marks)
    return image


def _nonzero(counts: np.ndarray) -> np.ndarray:
    return np.where(counts, counts, np.nan)


def _literal(text: str) -> str:
    """Text that matplotlib does not read as mathematics."""
    return text.replace("$", r"\$")
