"""One figure for each finding. Maps are the first seed's first unseen world."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from experiments.reproduce import plan
from experiments.reproduce.plan import Arm, Stage, Study
from experiments.reproduce.report import read
from forge.survival_layout import LAVA, STONE, WATER


def draw(study: Study, results: dict[str, Any]) -> list[Path]:
    paths = []
    for name, make in {"merges": _merges, "coverage": _coverage, "niches": _niches}.items():
        paths.append(study.out / f"findings-{name}.png")
        make(study, results).savefig(paths[-1], dpi=80)
    return paths


def _merges(study: Study, results: dict[str, Any]) -> Figure:
    figure, panels = _row(len(plan.MERGE_SIZES))
    for size, panel in zip(plan.MERGE_SIZES, panels, strict=True):
        rows = [row for row in results["merges"] if row["world"] == size]
        for trained in plan.MERGE_SIZES:
            against = {
                row[other]: row[f"{own}_lifetime"]
                for row in rows
                for own, other in (("fewer", "more"), ("more", "fewer"))
                if row[own] == trained
            }
            _line(panel, dict(sorted(against.items())), f"trained among {trained}")
        _label_sizes(panel, plan.MERGE_SIZES, "opponent trained among")
        panel.set(title=f"Worlds of {size}", ylim=(0, None))
    panels[0].set_ylabel("lifetime")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _coverage(study: Study, results: dict[str, Any]) -> Figure:
    figure, (chart, *panels) = _row(1 + len(plan.COVERAGE_SIZES))
    labels = {"own_crowd": "own crowd", "common_crowd": f"among {plan.COMMON_CROWD}"}
    for key, label in (labels | {"forager": "forager"}).items():
        _line(chart, {row["agents"]: row[key] for row in results["coverage"]}, label)
    _label_sizes(chart, plan.COVERAGE_SIZES, "agents")
    chart.set(ylabel="share of tiles visited", ylim=(0, 1))
    chart.legend(fontsize="small")
    for size, panel in zip(plan.COVERAGE_SIZES, panels, strict=True):
        result = read(study, Stage("coverage", results["seeds"][0], (Arm.of(size),)))
        _map(panel, result["tiles"], np.array([result["visits"]]), f"Among {size}")
    return figure


def _niches(study: Study, results: dict[str, Any]) -> Figure:
    figure, (chart, *panels) = _row(1 + len(plan.NICHE_ARMS))
    for key, label in {"overlap": "by population", "mixed_overlap": "mixed groups"}.items():
        _line(chart, {row["populations"]: row[key] for row in results["niches"]}, label)
    _label_sizes(chart, [arm.populations for arm in plan.NICHE_ARMS], "populations")
    chart.set(ylabel="overlap", ylim=(0, 1))
    chart.legend(fontsize="small")
    titles = f"One population in {plan.NICHE_GROUPS} groups", f"{plan.NICHE_GROUPS} populations"
    for arm, panel, title in zip(plan.NICHE_ARMS, panels, titles, strict=True):
        result = read(study, Stage("niches", results["seeds"][0], (arm,)))
        _map(panel, result["tiles"], np.array(result["visits"]), title)
    return figure


def _row(panels: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(2.8 * panels, 3.1), layout="constrained")
    return figure, figure.subplots(1, panels)


def _line(panel: Any, points: dict[int, list[float]], label: str) -> None:
    """The mean over seeds, with bars from the lowest to the highest."""
    values = np.array(list(points.values()))
    mean = values.mean(1)
    bars = np.abs([values.min(1) - mean, values.max(1) - mean])
    panel.errorbar(list(points), mean, bars, marker="o", capsize=3, label=label)


def _label_sizes(panel: Any, sizes: Any, label: str) -> None:
    panel.set(xscale="log", xlabel=label)
    panel.set_xticks(sizes, map(str, sizes))
    panel.minorticks_off()


def _map(panel: Any, tiles: Any, visits: np.ndarray, title: str) -> None:
    """Each tile in the colour of the group [groups, height, width] that stood there the most."""
    tiles, total = np.array(tiles), visits.sum(0)
    ground = np.where(np.isin(tiles, (WATER, STONE)), 0.8, 1.0)[..., None]
    strength = (np.log1p(total) / np.log1p(max(1, total.max())))[..., None] ** 0.5
    colours = colormaps["tab10"](visits.argmax(0))[..., :3]
    land = np.ix_((tiles != LAVA).any(1), (tiles != LAVA).any(0))
    panel.imshow((strength * colours + (1 - strength) * ground)[land], interpolation="nearest")
    panel.set(title=title, xticks=[], yticks=[])
