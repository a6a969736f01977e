"""Write docs/benchmarks.md and its curves from the results."""

import json
import shlex
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from experiments.bench.venvs import ROOT
from experiments.benchmarks.rows import ROWS, SECTIONS, SPEED, Result, Row
from forge.envs.pictures import POPULATIONS
from forge.study import canvas

PAGE = ROOT / "docs/benchmarks.md"
TEMPLATE = Path(__file__).with_name("template.md")
TRAINERS = {"forge": "Forge", "sb3": "Stable-Baselines3", "benchmarl": "BenchMARL"}
_COLOURS = POPULATIONS[1], POPULATIONS[0], *POPULATIONS[2:4]
_MEASURES = {"team_return": "team return", "return": "return per agent"}
_DIGITS = {"foraging": 3, "warehouse": 1, "particles": 2, "control": 0, "poker": 3}


def write(results: dict[str, Result]) -> None:
    (PAGE.parent / "images").mkdir(exist_ok=True)
    for section in SECTIONS:
        draw(section, results)
    PAGE.write_text(text(results))


def text(results: dict[str, Result]) -> str:
    parts = {section: _section(section, results) for section in SECTIONS}
    commands = _table(["Row", "`python -m forge.train`"], [_command(row) for row in ROWS])
    others = {SPEED: _speeds(results.get(SPEED)), "machines": _machines(results)}
    return TEMPLATE.read_text().format(**parts, **others, commands=commands)


def draw(section: str, results: dict[str, Result]) -> None:
    """A panel for each task that has been run, and a line for each seed."""
    lines: dict[str, list[tuple[Row, str, list[Result]]]] = {}
    for row, trainer, seeds in _entries(section, results):
        if seeds:
            lines.setdefault(row.env, []).append((row, trainer, seeds))
    file = PAGE.parent / _picture(section)
    if not lines:
        return file.unlink(missing_ok=True)
    columns = min(3, len(lines))
    note = "Each line is one seed, as it played in training."
    figure, panels = canvas.new_figure(
        SECTIONS[section], note, -(-len(lines) // columns), columns, (3.4, 2.8)
    )
    for panel, (env, entries) in zip(panels, lines.items(), strict=False):
        for colour, (row, trainer, seeds) in zip(_COLOURS, entries, strict=False):
            label = row.algorithm if trainer == "forge" else TRAINERS[trainer]
            for index, seed in enumerate(seeds):
                seconds, values = ([point[at] for point in seed["curve"]] for at in (1, 2))
                panel.plot(seconds, values, color=colour, lw=1.2, label=None if index else label)
        panel.set(xlabel="seconds of training", ylabel=_MEASURES.get(row.metric, row.metric))
        panel.set_xlim(left=0)
        panel.set_title(env.partition(":")[2], size="medium")
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.legend(frameon=False, fontsize="small")
    for panel in panels[len(lines) :]:
        panel.set_axis_off()
    canvas.save(figure, file)


def _entries(section: str, results: dict[str, Result]) -> Iterator[tuple[Row, str, list[Result]]]:
    for row in (row for row in ROWS if row.section == section):
        for trainer in row.trainers:
            start = f"{row.name}/{trainer}/"
            yield row, trainer, [results[key] for key in sorted(results) if key.startswith(start)]


def _section(section: str, results: dict[str, Result]) -> str:
    entries, lines = list(_entries(section, results)), []
    has_published = any(row.published for row, _, _ in entries)
    for row, trainer, seeds in entries:
        method = f"`{row.algorithm}`" + (f", {TRAINERS[trainer]}" if row.peer else "")
        figures = _figures(seeds, _DIGITS[section]) if seeds else ["not run", "", "", ""]
        lines.append([row.env.partition(":")[2], method, *figures, row.published])
    head = ["Task", "Algorithm", "Score", "By seed", "Steps", "Minutes", "Published"]
    width = len(head) - (not has_published)
    table = _table(head[:width], [line[:width] for line in lines])
    has_curves = any(seeds for _, _, seeds in entries)
    return table + f"\n\n![Learning curves]({_picture(section)})" * has_curves


def _figures(seeds: Sequence[Result], digits: int) -> list[str]:
    score, steps, seconds = (
        statistics.mean(seed[name] for seed in seeds) for name in ("score", "env_steps", "seconds")
    )
    return [
        f"**{score:,.{digits}f}**",
        ", ".join(f"{seed['score']:.{digits}f}" for seed in seeds),
        f"{steps / 1e6:.1f}M" if steps >= 1e6 else f"{steps / 1e3:.0f}k",
        f"{seconds / 60:.2f} ({seconds:.1f} s)" if seconds < 60 else f"{seconds / 60:.1f}",
    ]


def _speeds(result: Result | None) -> str:
    if result is None:
        return "Not run."
    head = ["Game", "Original", "1 world", f"{result['worlds']} worlds", "Times the original"]
    lines = [
        [f"`{name}`", *(f"{one:,.0f}" for one in (*rates, rates[2] / rates[0]))]
        for name, rates in result["rates"].items()
    ]
    return _table(head, lines)


def _machines(results: dict[str, Result]) -> str:
    if not results:
        return "Nothing has been run."
    hardware = "; ".join(sorted({result["hardware"] for result in results.values()}))
    pairs = {pair for result in results.values() for pair in result.get("versions", {}).items()}
    return f"Measured on {hardware}, with {', '.join(map(' '.join, sorted(pairs)))}."


def _command(row: Row) -> list[str]:
    words = ["--config", row.config] if row.config else []
    for name, value in row.settings.items():
        written = json.dumps(value) if isinstance(value, dict) else str(value)
        words += [f"--{name.replace('_', '-')}", written]
    return [f"`{row.name}`", f"`{shlex.join(words)}`"]


def _picture(section: str) -> str:
    return f"images/benchmarks-{section}.png"


def _table(head: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    top, *rest = (f"| {' | '.join(line)} |" for line in (head, *lines))
    return "\n".join([top, "|---" * len(head) + "|", *rest])
