"""The figures of a survey: where agents go and attack, and what they expect."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from forge.config import Config
from forge.envs import pictures
from forge.envs.survival.picture import backdrop, land
from forge.errors import require
from forge.play.watched_match import WatchedMatch
from forge.study.canvas import literal, new_figure
from forge.study.survey import Survey, take_survey
from forge.survival_layout import STYLES

_UNVISITED = "Grey tiles had no visit."
_VALUE = "Value is the critic's estimate of the discounted return to come."


def draw_maps(
    run: str, name: str, given: Config, ticks: int, seed: int
) -> Iterator[tuple[str, Any]]:
    """Each matplotlib Figure that so many ticks of a run give, after its kind."""
    with WatchedMatch([run], given, seed) as watched:
        survey = take_survey(watched, ticks, seed)
        combat = getattr(watched.match.env, "combat", False)
    yield "exploration", _exploration(survey, name)
    yield "niches", _niches(survey, watched.names, name)
    if np.isfinite(survey.mean_value).any():
        yield "value", _value(survey, name)
    if survey.neighbours:
        yield "neighbour", _neighbours(survey.neighbours, name)
    if combat:
        yield "attacks", _attacks(survey, name)


def _exploration(survey: Survey, title: str) -> Any:
    visits = survey.visits.sum(0)
    figure, (panel,) = new_figure(f"{title}: where agents went", _UNVISITED, 1, 1, (6.4, 5.6))
    image = _over_map(panel, survey, _nonzero(visits), cmap=_heat(), norm="log")
    figure.colorbar(image, label="visits: ticks that agents spent on the tile")
    return figure


def _niches(survey: Survey, names: Sequence[str], title: str) -> Any:
    """Each population's share of the visits to each tile."""
    columns = min(len(names), 4)
    heading = f"{title}: each population's share of a tile's visits"
    figure, panels = new_figure(heading, _UNVISITED, -(-len(names) // columns), columns, (3, 3.1))
    shares = survey.visits / _nonzero(survey.visits.sum(0))
    for panel, name, share in zip(panels, names, shares, strict=False):
        image = _over_map(panel, survey, share, cmap=_heat(), vmin=0, vmax=1)
        panel.set_title(literal(f"population {name}"), size="medium")
    for panel in panels[len(names) :]:
        panel.set_axis_off()
    figure.colorbar(image, ax=panels, label="share of visits", shrink=0.8)
    return figure


def _value(survey: Survey, title: str) -> Any:
    note = f"{_VALUE} {_UNVISITED}"
    figure, (panel,) = new_figure(f"{title}: value over the map", note, 1, 1, (6.4, 5.6))
    low, high = np.nanpercentile(survey.mean_value, [2, 98])
    image = _over_map(panel, survey, survey.mean_value, cmap="viridis", vmin=low, vmax=high)
    figure.colorbar(image, label="mean value of the agents on a tile", extend="both")
    return figure


def _neighbours(changes: dict[str, np.ndarray], title: str) -> Any:
    """`changes` has for each population [2, view, view]: with a friend, and with a stranger."""
    heading = f"{title}: change in value with a second agent at each offset"
    if all(np.array_equal(*change) for change in changes.values()):
        kinds, note = [""], "These policies do not tell a friend from a stranger."
    else:
        kinds, note = [", friend", ", stranger"], "A friend is of the agent's own population."
    note = f"The dot is the agent. {_VALUE} {note}"
    size = 2.1, 1.8 + 1.1 / len(kinds)
    figure, panels = new_figure(heading, note, len(kinds), len(changes), size)
    limit = max(np.abs(change).max() for change in changes.values()) or 1
    for index, row in enumerate(panels.reshape(len(kinds), -1)):
        for panel, (name, change) in zip(row, changes.items(), strict=True):
            image = _around_agent(panel, change[index], cmap="RdBu", vmin=-limit, vmax=limit)
            panel.set_title(literal(f"population {name}{kinds[index]}"), size="medium")
    figure.colorbar(image, ax=panels, label="value, less the value alone")
    return figure


def _attacks(survey: Survey, title: str) -> Any:
    heading = f"{title}: hits by the target's offset"
    figure, panels = new_figure(heading, "The dot is the attacker.", 1, 3, (3.8, 3.6))
    for panel, style, hits in zip(panels, STYLES[1:], survey.attacks, strict=True):
        image = _around_agent(panel, hits, cmap="Oranges", vmin=0, vmax=max(1, hits.max()))
        panel.set_title(f"{style}: {hits.sum():,} hits", size="medium")
        figure.colorbar(image, label="hits on the tile", shrink=0.8)
    return figure


def _heat() -> Any:
    """The viewer's colour scale. One that starts at black would pass for unvisited lava."""
    colours = require("matplotlib.colors", "view")
    return colours.LinearSegmentedColormap.from_list("heat", pictures.HEAT)


def _over_map(panel: Any, survey: Survey, amounts: np.ndarray, **style: Any) -> Any:
    shown = land(survey.tiles)
    panel.set(xlabel="tiles east", ylabel="tiles south")
    panel.label_outer()
    panel.imshow(backdrop(survey.tiles)[shown], interpolation="nearest")
    return panel.imshow(amounts[shown], interpolation="nearest", **style)


def _around_agent(panel: Any, amounts: np.ndarray, **style: Any) -> Any:
    reach = len(amounts) // 2
    edge, marks = reach + 0.5, [-reach, 0, reach]
    image = panel.imshow(amounts, extent=(-edge, edge, edge, -edge), **style)
    panel.plot(0, 0, "o", color="white", markeredgecolor=pictures.INK, markersize=5)
    panel.set(xticks=marks, yticks=marks, xlabel="tiles east", ylabel="tiles south")
    panel.label_outer()
    return image


def _nonzero(counts: np.ndarray) -> np.ndarray:
    return np.where(counts, counts, np.nan)
