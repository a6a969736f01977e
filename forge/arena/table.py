"""A tournament's result as plain text."""

from collections.abc import Sequence
from typing import Any

from forge.arena.standings import MEASURES


def as_text(result: dict[str, Any]) -> str:
    """The standings, best first, and the cross-play matrix. Entrants keep their numbers."""
    entrants = result["entrants"]
    labels = [f"{index + 1} {entrant['name']}" for index, entrant in enumerate(entrants)]
    scores = [-float("inf") if one["score"] is None else one["score"] for one in entrants]
    standings = [["entrant", *MEASURES, "rating"]]
    for index in sorted(range(len(entrants)), key=lambda index: -scores[index]):
        one = entrants[index]
        cells = [_cell(one[key], one[f"{key}_interval"]) for key in MEASURES]
        if not one["deaths"]:
            cells[MEASURES.index("lifetime")] = f">= {one['lifetime']:.0f}"
        standings.append([labels[index], *cells, f"{one['rating']:.1f}"])
    matrix = [["score against", *(str(index + 1) for index in range(len(entrants)))]]
    rows = zip(labels, result["cross_play"], result["cross_play_interval"], strict=True)
    matrix += [[label, *map(_cell, values, intervals)] for label, values, intervals in rows]
    note = f"95% intervals, from {result['worlds']} worlds of {result['ticks']} ticks per pair."
    if not all(one["deaths"] for one in entrants):
        note += " >= marks an entrant that never died: raise --ticks."
    return "\n\n".join([_aligned(standings), _aligned(matrix), note])


def _cell(value: float | None, interval: Sequence[float] | None) -> str:
    if value is None:
        return "-"
    digits = 1 if abs(value) >= 10 else 3
    return f"{value:.{digits}f}" + (f" +- {interval[1] - value:.{digits}f}" if interval else "")


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows
    )
