"""Play several runs in shared worlds: rank rivals, or see how well partners do together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forge import cli
from forge.config import Config, Setting
from forge.errors import ForgeError, UsageError, require
from forge.runs.disk import writable_file
from forge.text import aligned, one_line

_FLAGS = {
    "worlds": Setting(
        int, None, "worlds for each pair; 8, or 16 where seats are swapped", low=1, high=100_000
    ),
    "ticks": Setting(
        int,
        None,
        "ticks in each world, 1000 if not given; then, and for partners, episodes are played out",
        low=1,
    ),
    "deterministic": Setting(bool, False, "take the likeliest actions"),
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
    forms = f"{cli.RUN_FORMS}; or a folder of runs"
    parser.add_argument("runs", nargs="+", metavar="RUN", help=forms)
    parser.add_argument("--heat-map", metavar="FILE", help="draw the matrix: .png, .svg or .pdf")
    parser.add_settings(_FLAGS)
    parser.add_world(_WORLD_FIELDS, over_run=True)
    parser.add_json()
    arguments = parser.read(argv)
    file = None if arguments.heat_map is None else _checked(arguments.heat_map)

    with cli.quiet_stdout():
        given = cli.world_config(arguments)

        from forge.arena import tournament

        result = tournament(arguments.runs, given, **cli.given(arguments, _FLAGS))
    if arguments.json:
        cli.print_json(result)
    else:
        tables = _partners_tables(result) if result["cooperative"] else _rivals_tables(result)
        print(*tables, _note(result), sep="\n\n")
    if file is not None:
        _draw(result, file)
    return 0


def _rivals_tables(result: dict[str, Any]) -> list[str]:
    """The standings, best first, and the cross-play matrix. Entrants keep their numbers."""
    entrants, labels = result["entrants"], _labels(result)
    scores = [-float("inf") if one["score"] is None else one["score"] for one in entrants]
    known = [key for key in entrants[0] if all(f"{key}_interval" in one for one in entrants)]
    measures = [*_MEASURES, *(key for key in known if key.startswith("side/"))]
    standings = [["entrant", *measures, "rating"]]
    for index in sorted(range(len(entrants)), key=lambda index: -scores[index]):
        one = entrants[index]
        cells = _cells(one, *measures)
        if not one["deaths"]:
            cells[_MEASURES.index("lifetime")] = f">= {one['lifetime']:.0f}"
        standings.append([labels[index], *cells, f"{one['rating']:.1f}"])
    return [aligned(standings), _matrix("score against", result)]


def _partners_tables(result: dict[str, Any]) -> list[str]:
    """For the side's return, and a score other than that: the matrix, and its means."""
    tables = []
    for name in dict.fromkeys(["return", result["score"]]):
        part = result.get(name, result)
        means = [[name, "self-play", "cross-play"]]
        for label, one in zip(_labels(part), part["entrants"], strict=True):
            means.append([label, *_cells(one, "self_play", "with_others")])
        means.append(["mean", *_cells(part, "mean_self_play", "mean_cross_play")])
        tables += [_matrix(f"{name} with", part), aligned(means)]
    return tables


def _matrix(heading: str, result: dict[str, Any]) -> str:
    labels = _labels(result)
    rows = [[label, *cells] for label, cells in zip(labels, _matrix_cells(result), strict=True)]
    return aligned([[heading, *(str(index + 1) for index in range(len(labels)))], *rows])


def _note(result: dict[str, Any]) -> str:
    """How to read the matrix."""
    played = f"{result['worlds']} worlds of {result['ticks']} ticks per pair"
    if not result["cooperative"]:
        never_died = " >= marks an entrant that never died: raise --ticks."
        all_died = all(one["deaths"] for one in result["entrants"])
        meaning = "" if result["score"] == "score" else f"The score is the {result['score']}. "
        return f"{meaning}95% intervals, from {played}." + ("" if all_died else never_died)
    first, second, *more = result["seats"]
    seats = f"The row plays {first}, and the column {second}."
    if more:
        seats = "The row plays one seat, each in turn, and the column all others."
    episodes = min(map(min, result["episodes"]))
    return one_line(
        f"The side's mean per episode. {seats} "
        f"95% intervals, from {played} and at least {episodes} whole episodes."
    )


def _labels(result: dict[str, Any]) -> list[str]:
    return [f"{index + 1} {one['name']}" for index, one in enumerate(result["entrants"])]


def _matrix_cells(result: dict[str, Any]) -> list[list[str]]:
    rows = zip(result["cross_play"], result["cross_play_interval"], strict=True)
    return [list(map(_cell, *row)) for row in rows]


def _cells(figures: dict[str, Any], *keys: str) -> list[str]:
    return [_cell(figures[key], figures[f"{key}_interval"]) for key in keys]


def _cell(value: float | None, interval: Sequence[float] | None) -> str:
    if value is None:
        return "-"
    digits = 1 if abs(value) >= 10 else 3
    return f"{value:.{digits}f}" + (f" +- {interval[1] - value:.{digits}f}" if interval else "")


def _checked(name: str) -> Path:
    """The heat map's file, checked before any play."""
    if Path(name).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--heat-map takes a file that ends in .png, .svg or .pdf, not {name!r}.")
    require("matplotlib", "view")
    return writable_file(name, "--heat-map")


def _draw(result: dict[str, Any], file: Path) -> None:
    from forge.study.canvas import save
    from forge.study.heat_map import heat_map

    title, part = "Score of the row against the column", result
    if result["cooperative"]:
        title, part = f"Cross-play: {result['score']}", result.get(result["score"], result)
    texts = [[cell.replace(" +- ", "\n±") for cell in row] for row in _matrix_cells(part)]
    try:
        save(heat_map(title, _note(result), _labels(part), part["cross_play"], texts), file)
    except OSError as error:
        raise ForgeError(f"Cannot write {file}: {error.strerror}.") from None


if __name__ == "__main__":
    cli.run(main)
