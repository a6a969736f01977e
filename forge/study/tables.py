"""A comparison's tables, as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from forge.display.text import one_line
from forge.play.watched_match import short_names
from forge.study import marl_eval
from forge.study.comparison import Cell, Comparison, summarise
from forge.study.results import Result
from forge.study.statistics import Estimate

_NO_VALUE = Estimate(*np.full(3, np.nan))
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
    """Each table after its kind. All show how many runs they leave out."""
    yield "summary", _summary(study)
    yield "runs", _runs(study)
    if not study.shared:
        return
    if study.improvements:
        rows = [[*pair, p, study.not_aggregated] for pair, p in study.improvements.items()]
        yield "improvement", Table(["method", "over", "probability", "left out in all"], rows)
    in_file, rows = marl_eval.chosen(study), []
    for cell in {**study.cells, **study.left_out}:
        kept, known = len(in_file.get(cell, ())), len(study.cells.get(cell, ()))
        rows.append([*cell, kept, known - kept + len(study.left_out.get(cell, ()))])
    yield "marl-eval", Table(["method", "env", "runs", "left out"], rows)


def _summary(study: Comparison) -> Table:
    """In each environment the best method comes first, and one without a run last."""

    def row(cell: Cell, runs: Sequence[Result], lost: int, *values: Estimate) -> list[Any]:
        reached = float(np.mean([run.reached(study.x) for run in runs] or math.nan))
        return [*cell, len(runs), lost, reached, *values]

    def order(row: Sequence[Any]) -> tuple[Any, ...]:
        return row[1], not row[2], study.rank(row[-2].value) if row[2] else 0

    rows, together = [], []
    for cell in {**study.cells, **study.left_out}:
        runs = study.cells.get(cell, [])
        values = summarise([study.finals(*cell)]) if runs else (_NO_VALUE, _NO_VALUE)
        rows.append(row(cell, runs, len(study.left_out.get(cell, ())), *values))
    for method in study.methods if study.normalised else ():
        runs = [run for env in study.shared for run in study.cells[method, env]]
        lost = sum(one[2] + one[3] for one in rows if one[0] == method) - len(runs)
        together.append(row((method, "all, normalised"), runs, lost, *study.aggregates[method]))
    heads = ["method", "env", "runs", "left out", study.x]
    heads += [f"{study.metric} IQM", f"{study.metric} mean"]
    return Table(heads, sorted(rows, key=order) + sorted(together, key=order))


def _runs(study: Comparison) -> Table:
    """A run that is left out has the reason in place of a value."""
    rows: list[list[Any]] = []
    for cell, runs in study.cells.items():
        for run in runs:
            figures = run.budget.seed, run.reached(study.x), run.final(study.metric)
            rows.append([run.folder, *cell, *figures, ""])
    for cell, others in study.left_out.items():
        for folder, why, result in others:
            known = (result.budget.seed, result.reached(study.x)) if result else (math.nan,) * 2
            rows.append([folder, *cell, *known, math.nan, why])
    names = short_names([str(row[0]) for row in rows])
    heads = ["run", "method", "env", "seed", study.x, study.metric, "left out"]
    return Table(heads, [[name, *row[1:]] for name, row in zip(names, rows, strict=True)])


def as_csv(table: Table) -> str:
    """With all digits, and a column for each end of an interval."""

    def cells(cell: Any) -> list[Any]:
        if not isinstance(cell, str):
            numbers = map(float, cell) if isinstance(cell, Estimate) else [cell]
            return ["" if math.isnan(number) else number for number in numbers]
        text = "\n".join(map(one_line, cell.split("\n")))
        return ["'" + text if text.lstrip().startswith(tuple("=+-@")) else text]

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
    if math.isnan(cell):
        return ""
    return f"{cell:.0f}" if 1000 <= abs(cell) < 1e15 else f"{cell:.4g}"


def _heads(table: Table) -> list[str]:
    return [
        f"{head} [95% interval]" if isinstance(cell, Estimate) else head
        for head, cell in zip(table.heads, table.rows[0], strict=True)
    ]
