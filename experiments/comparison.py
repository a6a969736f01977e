"""Make the figure and the table of docs/guides/experiments.md: python -m experiments.comparison

The runs stay in runs/experiments, in a folder named after the flags, and are not repeated.
"""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from experiments.common import hardware

SWEEP = "--grid algorithm=ppo,lives,es --env gym:CartPole-v1 --steps 100k --seeds 5"
REPORT = "--metric return --x agent_steps"

FIGURE = Path("docs/images/comparison.png")


def forge(command: str, flags: str, *more: object) -> None:
    words = [*flags.split(), *map(str, more)]
    subprocess.run([sys.executable, "-m", f"forge.{command}", *words], check=True)


def main() -> None:
    print(hardware(), flush=True)
    runs = Path("runs/experiments", f"comparison-{hashlib.sha256(SWEEP.encode()).hexdigest()[:8]}")
    report = runs / "report"
    forge("sweep", SWEEP, "--out", runs)
    forge("report", REPORT, runs, "--format", "png", "--out", report)
    (curves,), (table,) = report.glob("*-curves.png"), report.glob("*-summary.md")
    shutil.copy(curves, FIGURE)
    print(table.read_text())


if __name__ == "__main__":
    main()
