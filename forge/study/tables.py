"""A comparison's tables, as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from forge.play.watched_match import short_names
from forge.study.comparison import Comparison, summarise
from forge.study.statistics import Estimate

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*-'"},  # options of \\, and ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}


class Table(NamedTuple):
    """A cell is text, a number or an Estimate. All of a column's are of one kind."""

    heads: Sequence[str]
    rows: Sequence[Sequence[Any]]


def tables(study: Comparison) -> Iterator[tuple[str, Table]]:
    heads = ["method", "env", "runs", study.x, f"{study.metric} IQM", f"{study.metric} mean"]
    ends = {
        run.folder: float(np.nanmax(run.columns[study.x]))
        for runs in study.cells.values()
        for run in runs
    }
    rows = []
    for (method, env), runs in sorted(study.cells.items(), key=lambda cell: cell[0][1]):
        reached = float(np.mean([ends[run.folder] for run in runs]))
        rows.append([method, env, len(runs), reached, *summarise([study.finals(method, env)])])
    for method in study.methods if study.normalised else ():
        runs = [run for env in study.shared for run in study.cells[method, env]]
        reached = float(np.mean([ends[run.folder] for run in runs]))
        rows.append([method, "all, normalised", len(runs), reached, *study.aggregates[method]])
    yield "summary", Table(heads, rows)

    names = dict(zip(ends, short_names(list(map(str, ends))), strict=True))
    rows = [
        [names[run.folder], *cell, run.settings["seed"], ends[run.folder], run.final(study.metric)]
        for cell, runs in study.cells.items()
        for run in runs
    ]
    yield "runs", Table(["run", "method", "env", "seed", study.x, study.metric], rows)

    if study.shared and study.improvements:
        rows = [[*pair, chance] for pair, chance in study.improvements.items()]
        yield "improvement", Table(["method", "over", "probability"], rows)


def as_csv(table: Table) -> str:
    """With all digits, and a column for each end of an interval."""

    def cells(cell: Any) -> list[Any]:
        if isinstance(cell, Estimate):
            return ["" if math.isnan(number) else float(number) for number in cell]
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
        return ["'" + cell if is_formula else cell]

    heads: list[str] = []
    for head, cell in zip(table.heads, table.rows[0], strict=True):
        heads += [head, f"{head} low", f"{head} high"] if isinstance(cell, Estimate) else [head]
    text = io.StringIO()
    csv.writer(text).writerows(
        [part for cell in row for part in cells(cell)] for row in (heads, *table.rows)
    )
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def line(row: Sequence[Any]) -> str:
        cells = (
            re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(cell))
            if isinstance(cell, str)
            else rounded(cell)
            for cell in row
        )
        return f"| {' | '.join(cells)} |\n"

    rule = "".join("|---" if isinstance(cell, str) else "|--:" for cell in table.rows[0])
    return line(_heads(table)) + rule + "|\n" + "".join(map(line, table.rows))


def as_latex(table: Table) -> str:
    """A `tabular` that needs no package."""

    def line(row: Sequence[Any]) -> str:
        cells = (
            "".join(_LATEX.get(sign, sign) for sign in one_line(cell))
            if isinstance(cell, str)
            else re.sub(r"(?<!e)-", "$-$", rounded(cell))
            for cell in row
        )
        return " & ".join(cells) + r" \\"

    columns = "".join("l" if isinstance(cell, str) else "r" for cell in table.rows[0])
    lines = [rf"\begin{{tabular}}{{{columns}}}", line(_heads(table)), *map(line, table.rows)]
    ruled = [lines[0], r"\hline", lines[1], r"\hline", *lines[2:], r"\hline", r"\end{tabular}"]
    return "\n".join(ruled) + "\n"


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}


def rounded(cell: Any) -> str:
    """A number to four digits, or a value with its interval."""
    if isinstance(cell, Estimate):
        value, low, high = (rounded(float(number)) for number in cell)
        return value if math.isnan(cell.low) else f"{value} [{low}, {high}]"
    return f"{cell:.0f}" if 1000 <= abs(cell) < 1e15 else f"{cell:.4g}"


def one_line(text: str) -> str:
    """Without line breaks or the codes that steer a terminal."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def _heads(table: Table) -> list[str]:
    return [
        f"{head} [95% interval]" if isinstance(cell, Estimate) else head
        for head, cell in zip(table.heads, table.rows[0], strict=True)
    ]
