"""Merge the populations of several runs in shared worlds, and rank them."""

from collections.abc import Sequence
from typing import Any

from forge import cli
from forge.config import Config, Setting
from forge.display.text import aligned

_FLAGS = {
    "worlds": Setting(
        int, None, "worlds for each pair; 8, or 16 where seats are swapped", low=1, high=100_000
    ),
    "ticks": Setting(
        int, None, "stop each world here; else it plays 1000 and ends its episode", low=1
    ),
    "seed": Config.fields["seed"],
    "ray": Config.fields["ray"],
    "workers": Setting(
        int, None, "Ray actors that play; the usable cores when not given", low=1, high=10_000
    ),
}
# The entrants bring their own populations.
_WORLD_FIELDS = [name for name in cli.WORLD_FIELDS if name != "populations"]
_MEASURES = ("score", "lifetime", "return")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("tournament", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help=cli.RUN_FORMS)
    parser.add_settings(_FLAGS)
    parser.add_world(_WORLD_FIELDS, over_run=True)
    parser.add_json()
    arguments = parser.read(argv)

    with cli.quiet_stdout():
        given = cli.world_config(arguments)

        from forge.arena import tournament

        result = tournament(arguments.runs, given, **cli.given(arguments, _FLAGS))
    if arguments.json:
        cli.print_json(result)
    else:
        _print_tables(result)
    return 0


def _print_tables(result: dict[str, Any]) -> None:
    """The standings, best first, and the cross-play matrix. Entrants keep their numbers."""
    entrants = result["entrants"]
    labels = [f"{index + 1} {entrant['name']}" for index, entrant in enumerate(entrants)]
    scores = [-float("inf") if one["score"] is None else one["score"] for one in entrants]
    standings = [["entrant", *_MEASURES, "rating"]]
    for index in sorted(range(len(entrants)), key=lambda index: -scores[index]):
        one = entrants[index]
        cells = [_cell(one[key], one[f"{key}_interval"]) for key in _MEASURES]
        if not one["deaths"]:
            cells[_MEASURES.index("lifetime")] = f">= {one['lifetime']:.0f}"
        standings.append([labels[index], *cells, f"{one['rating']:.1f}"])
    matrix = [["score against", *(str(index + 1) for index in range(len(entrants)))]]
    rows = zip(labels, result["cross_play"], result["cross_play_interval"], strict=True)
    matrix += [[label, *map(_cell, values, intervals)] for label, values, intervals in rows]
    note = f"95% intervals, from {result['worlds']} worlds of {result['ticks']} ticks per pair."
    if not all(one["deaths"] for one in entrants):
        note += " >= marks an entrant that never died: raise --ticks."
    print(aligned(standings), aligned(matrix), note, sep="\n\n")


def _cell(value: float | None, interval: Sequence[float] | None) -> str:
    if value is None:
        return "-"
    digits = 1 if abs(value) >= 10 else 3
    return f"{value:.{digits}f}" + (f" +- {interval[1] - value:.{digits}f}" if interval else "")


if __name__ == "__main__":
    cli.run(main)
