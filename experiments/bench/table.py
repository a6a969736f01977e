"""The results as Markdown, and their place in the docs."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from experiments.bench.job import GOAL_CAP_SECONDS, GOAL_WINDOW, LONG_ITERATION_SECONDS
from experiments.bench.measure import Result
from experiments.bench.rows import NAMES, Contender, Row

START, END = "<!-- bench -->", "<!-- /bench -->"
_VARIANTS = {
    "forge-float32": "Forge, float32",
    "forge-local": "Forge, `--ray local`",
    "forge-full": "Forge, with the default's worlds",
}
_NOTES = f"""\
- Speeds count living agents, over whole iterations after a warm-up. An iteration of over \
{LONG_ITERATION_SECONDS:.0f} s is measured without one. Each of a peer's layouts is tried once, \
and the best is repeated, in turns with Forge.
- In the built-in world the peers get Forge's encoder and shared layers of the same width, with \
untied weights, in float32. They train one policy without action masks, where Forge trains one \
per population with masks. In the other games all have separate actors and critics, and only \
Forge filters observations and scales returns.
- The return is the mean per agent over {GOAL_WINDOW} iterations. Its clock leaves out start-up, \
and each repeat has its own seed. RLlib gets the better of Forge's hyperparameters and smaller \
minibatches at a lower rate.
- PufferLib plays its own C Breakout with its LSTM policy and Adam, at the same batch and number \
of gradient steps; `pass_size` is the rows in one forward pass. Forge plays the built-in world.
- Launches time the whole process, with warm caches, and Forge starts as `forge.train` does. The \
first update covers one world per core, except where the table says otherwise."""


def render(rows: Sequence[Row], results: dict[str, Result]) -> str:
    """`results` is keyed by "row/contender"; what it lacks is left out."""
    lines = [
        "| Work | Trainer | Median | Range | Forge's lead | Parameters | Layout |",
        "|---|---|--:|--:|--:|--:|---|",
    ]
    for row in rows:
        title = _title(row)
        for contender in row.contenders:
            if result := results.get(f"{row.name}/{contender.name}"):
                ours = results.get(f"{row.name}/{contender.against}")
                lines.append(f"| {' | '.join([title, *_cells(row, contender, result, ours)])} |")
                title = ""
    return "\n".join([*lines, "", _provenance(results), "", _NOTES])


def publish(table: str, page: Path) -> bool:
    """Replace what lies between the page's markers. False if there is no such place."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(START)
    _, found, after = rest.partition(END)
    if found:
        page.write_text(f"{before}{START}\n{table}\n{END}{after}")
    return bool(found)


def _title(row: Row) -> str:
    unit = "agent-steps/s" if row.mode == "speed" else "seconds"
    if row.mode == "launch":
        return f"{row.title}, {unit}"
    sizes = "{envs} envs x {horizon} ticks, epochs {epochs}, minibatches {minibatches}"
    return f"{row.title} ({sizes.format(**row.contenders[0].settings)}), {unit}"


def _cells(row: Row, contender: Contender, result: Result, ours: Result | None) -> list[str]:
    def figure(value: float) -> str:
        if math.isinf(value):
            return f"over {GOAL_CAP_SECONDS:.0f}"
        return f"{value:,.0f}" if row.mode == "speed" else f"{value:.1f}"

    samples, lead = result["samples"], ""
    median = statistics.median(samples)
    if contender.trainer != "forge" and ours:
        own = statistics.median(ours["samples"])
        theirs = min(median, GOAL_CAP_SECONDS) if row.mode == "goal" else median
        ratio = own / theirs if row.mode == "speed" else theirs / own
        lead = f"{'over ' if math.isinf(median) else ''}{ratio:.2f}x" if ratio else "none"
        lead += "" if contender.against == "forge" else " (local)"
    layout = result["layout"] | result.get("resolved", {})
    return [
        _VARIANTS.get(contender.name, NAMES[contender.trainer]),
        figure(median),
        f"{figure(min(samples))} to {figure(max(samples))}" if len(set(samples)) > 1 else "",
        lead,
        f"{result['parameters']:,}",
        ", ".join(f"{name} {value}" for name, value in layout.items()),
    ]


def _provenance(results: dict[str, Result]) -> str:
    found = results.values()
    repeats = " or ".join(map(str, sorted({result["repeats"] for result in found})))
    hardware = "; ".join(sorted({result["hardware"] for result in found}))
    versions = sorted({" ".join(pair) for result in found for pair in result["versions"].items()})
    return f"`make bench`: medians of {repeats} on {hardware}. Versions: {', '.join(versions)}."
