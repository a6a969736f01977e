"""Train and score the standard tasks, and write docs/benchmarks.md.

Each finished seed goes into experiments/benchmarks/results.json, and is not run again. The times
mean something on an idle machine only.
"""

import argparse
import fnmatch
import itertools
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from experiments.benchmarks import page, trials
from experiments.benchmarks.rows import ROWS, SPEED, Result, Row
from experiments.common import hardware
from forge.errors import UsageError

RESULTS = Path(__file__).with_name("results.json")
NAMES = [*(row.name for row in ROWS), SPEED]


def main(argv: Sequence[str] | None = None) -> int:
    options, results, failed = read_options(argv), load(), False
    rows = [row for row in ROWS if row.name in options.rows]
    # Trainers take turns, so that a drift in the machine's speed hits both alike.
    chosen = [
        (row, trainer, seed)
        for row, seed in itertools.product(rows, range(options.seeds))
        for trainer in row.trainers
        if trainer == "forge" or not options.no_peers
    ]
    for trial in chosen if options.fresh else ():
        results.pop(key_of(*trial), None)
        trials.forget(*trial)
    try:
        for trial in (trial for trial in chosen if key_of(*trial) not in results):
            try:
                trials.train(*trial)
                if not options.train_only:
                    result = results[key_of(*trial)] = trials.scored(*trial)
                    print(f"{key_of(*trial)}: {result['score']:g} after {result['seconds']:g} s")
                    save(results)
            except (UsageError, subprocess.SubprocessError) as error:
                print(f"{key_of(*trial)} failed. {error}", file=sys.stderr)
                failed = True
        if SPEED in options.rows and (options.fresh or SPEED not in results):
            results[SPEED] = speeds()
    finally:
        save(results)
        if not options.train_only:
            page.write(results)
    return int(failed)


def speeds() -> Result:
    from experiments import game_speed  # it needs the games

    rates = {name: game_speed.rates_of(name, 0.3, 3) for name in game_speed.ORIGINALS}
    rounded = {name: [float(f"{one:.3g}") for one in three] for name, three in rates.items()}
    return {"rates": rounded, "worlds": game_speed.WORLDS, "hardware": hardware()}


def key_of(row: Row, trainer: str, seed: int) -> str:
    return f"{row.name}/{trainer}/{seed}"


def load() -> dict[str, Result]:
    """The results of the rows as they are now."""
    recipes = {f"{row.name}/{one}": row.recipe(one) for row in ROWS for one in row.trainers}
    saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    return {
        key: result
        for key, result in saved.items()
        if key == SPEED or result["recipe"] == recipes.get(key.rpartition("/")[0])
    }


def save(results: dict[str, Result]) -> None:
    """A line for each, so that changes merge."""
    lines = (f"{json.dumps(key)}: {json.dumps(results[key])}" for key in sorted(results))
    draft = RESULTS.with_suffix(".new")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(RESULTS)


def read_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"all, or some of: {' '.join(NAMES)}. * matches")
    parser.add_argument("--seeds", type=int, default=3, help="0 only writes the page")
    parser.add_argument("--fresh", action="store_true", help="run the chosen rows again")
    parser.add_argument("--no-peers", action="store_true", help="leave out the other trainers")
    parser.add_argument(
        "--train-only", action="store_true", help="leave the scoring, which is untimed, for later"
    )
    options = parser.parse_args(argv)
    if options.seeds < 0:
        parser.error("--seeds must be at least 0")
    for pattern in options.rows:
        if not fnmatch.filter(NAMES, pattern):
            parser.error(f"no row is called '{pattern}'. They are: {' '.join(NAMES)}")
    patterns = (options.rows or ["*"]) if options.seeds else []
    options.rows = {name for pattern in patterns for name in fnmatch.filter(NAMES, pattern)}
    return options


if __name__ == "__main__":
    sys.exit(main())
