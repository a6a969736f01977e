"""Gathers the finished seeds into results.json and tables.md."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from experiments.reproduce import plan
from experiments.reproduce.plan import Arm, Stage, Study

ORIGINAL = {16: (736, 92), 32: (468, 69), 64: (228, 54), 128: (110, 48)}
"""By size of world, the lifetimes of 128-trained and 16-trained in Neural MMO's plotting script."""


def read(study: Study, stage: Stage) -> dict[str, Any]:
    return json.loads(study.result_file(stage).read_text())


def gather(study: Study, seeds: Sequence[int]) -> dict[str, Any]:
    """Every figure as a list with a value per seed."""

    def by_seed(kind: str, arms: Iterable[Arm], *keys: str) -> dict[str, list[Any]]:
        results = [read(study, Stage(kind, seed, tuple(arms))) for seed in seeds]
        return {key: [result[key] for result in results] for key in keys}

    merges = []
    for fewer, more in itertools.combinations(plan.MERGE_SIZES, 2):
        duels = by_seed("duel", [Arm.of(fewer), Arm.of(more)], *map(str, plan.MERGE_SIZES))
        for size, entries in duels.items():
            row: dict[str, Any] = {"world": int(size), "fewer": fewer, "more": more}
            for side, name in enumerate(("fewer", "more")):
                row[f"{name}_lifetime"] = [pair[side]["lifetime"] for pair in entries]
            row["fewest_deaths"] = min(one["deaths"] for pair in entries for one in pair)
            merges.append(row)
    arms = sorted(stage.arms[0] for stage in plan.stages_of(0) if stage.kind == "train")
    trained = "agent_steps", "update", "seconds", "lifetime"
    shares = "living", "own_crowd", "common_crowd", "forager"
    return {
        "seeds": list(seeds),
        **{name: getattr(study, name) for name in ("steps", "worlds", "ticks")},
        "training": [arm._asdict() | by_seed("train", [arm], *trained) for arm in arms],
        "merges": sorted(merges, key=lambda row: row["world"]),
        "coverage": [
            {"agents": size} | by_seed("coverage", [Arm.of(size)], *shares)
            for size in plan.COVERAGE_SIZES
        ],
        "niches": [
            arm._asdict() | by_seed("niches", [arm], "overlap", "mixed_overlap")
            for arm in plan.NICHE_ARMS
        ],
    }


def tables(results: dict[str, Any]) -> str:
    sections = {
        "Training": _training(results["training"]),
        "Lifetimes in merges": _merges(results["merges"]),
        "Coverage, in percent of walkable tiles": _coverage(results["coverage"]),
        "Niches": _niches(results["niches"]),
    }
    head = (
        f"# Findings\n\n{results['steps']:,} agent-steps per arm, measured on {results['worlds']} "
        f"unseen maps for {results['ticks']:,} ticks. Cells give the mean (lowest to highest) "
        f"over seeds {', '.join(map(str, results['seeds']))}.\n"
    )
    return "\n".join([head, *(f"## {title}\n\n{table}" for title, table in sections.items())])


def _training(rows: list[dict[str, Any]]) -> str:
    return _table(
        {
            "Agents": row["agents"],
            "Populations": row["populations"],
            "Updates": _spread(row["update"], 0),
            "Agent-steps per update": _spread(np.divide(row["agent_steps"], row["update"]), 0),
            "Final lifetime": _spread(row["lifetime"], 1),
            "Seconds": _spread(row["seconds"], 0),
        }
        for row in rows
    )


def _merges(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> dict[str, Any]:
        wins = np.greater(row["more_lifetime"], row["fewer_lifetime"])
        extremes = (row["more"], row["fewer"]) == (128, 16)
        return {
            "World": row["world"],
            "Trained among": f"{row['more']} against {row['fewer']}",
            "More": _spread(row["more_lifetime"], 1),
            "Fewer": _spread(row["fewer_lifetime"], 1),
            "Seeds won by more": f"{wins.sum()} of {len(wins)}",
            "Fewest deaths": f"{row['fewest_deaths']:,}",
            "Original": "{} to {}".format(*ORIGINAL[row["world"]]) if extremes else "",
        }

    return _table(map(cells, rows))


def _coverage(rows: list[dict[str, Any]]) -> str:
    columns = {
        "own_crowd": "In its own crowd",
        "forager": "Forager in that crowd",
        "common_crowd": f"Among {plan.COMMON_CROWD}",
    }
    return _table(
        {"Trained among": row["agents"], "Living": _spread(row["living"], 1)}
        | {title: _spread(np.multiply(row[key], 100), 1) for key, title in columns.items()}
        for row in rows
    )


def _niches(rows: list[dict[str, Any]]) -> str:
    return _table(
        {
            "Populations": row["populations"],
            "Overlap": _spread(row["overlap"], 3),
            "Overlap of mixed groups": _spread(row["mixed_overlap"], 3),
            "Difference": _spread(np.subtract(row["overlap"], row["mixed_overlap"]), 3),
        }
        for row in rows
    )


def _spread(values: Any, digits: int) -> str:
    mean, low, high = (f"{pick(values):,.{digits}f}" for pick in (np.mean, np.min, np.max))
    return mean if low == high else f"{mean} ({low} to {high})"


def _table(rows: Iterable[dict[str, Any]]) -> str:
    listed = list(rows)
    lines = [listed[0].keys(), ["---"] * len(listed[0]), *(row.values() for row in listed)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
