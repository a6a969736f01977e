"""What a sweep costs beyond its runs' training: python -m experiments.sweep_overhead

Six 10-second runs of the default config, two at a time. The clock runs from the start of the
first run to the end of the process, and counts for both workers, busy or not.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.common import hardware, show
from forge.runs.metrics import read_metrics

JOBS = 2
SWEEP = f"--grid lr=1e-3,3e-4 --seeds 3 --seconds 10 --jobs {JOBS}"


def main() -> None:
    print(hardware(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "forge.sweep", *SWEEP.split(), "--out", folder]
        launched = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sweep:
            starts = [time.perf_counter() for line in sweep.stdout if line.startswith("running")]
        ended = time.perf_counter()
        lasts = [read_metrics(file.parent)[-1] for file in Path(folder).glob("*/metrics.jsonl")]
    assert sweep.returncode == 0 and len(lasts) == 6
    training = sum(last["seconds"] for last in lasts)
    show(
        "sweep",
        start_up_s=starts[0] - launched,
        after_start_up_s=ended - starts[0],
        training_s=training,
        overhead=JOBS * (ended - starts[0]) / training - 1,
        agent_steps_per_s=sum(last["agent_steps"] for last in lasts) / (ended - starts[0]),
    )


if __name__ == "__main__":
    main()
