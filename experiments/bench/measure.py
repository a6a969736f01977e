"""Run jobs in processes of their own, choose a contender's best layout, and repeat it."""

import contextlib
import dataclasses
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from experiments.bench.arithmetic import best_rate
from experiments.bench.isolation import isolate
from experiments.bench.job import GOAL_CAP_SECONDS, Job
from experiments.bench.rows import Contender, Row
from experiments.bench.venvs import ROOT, python_for

FOLDER = ROOT / "runs/bench"
TIMEOUT_SECONDS = 900

Result = dict[str, Any]


def measure(row: Row, contender: Contender, repeats: int, seconds: float) -> Iterator[Result]:
    """The samples of the best layout so far, after each one, beside each layout's one figure."""
    log = FOLDER / f"{row.name}-{contender.name}.log"
    log.write_text("")
    if row.mode == "goal":
        seconds = GOAL_CAP_SECONDS
    jobs = [
        Job(contender.trainer, row.mode, contender.settings, layout, seconds, row.unit)
        for layout in contender.layouts
    ]
    best, result, tried = jobs[0], {"samples": []}, []
    if len(jobs) > 1 or row.mode == "launch":
        if row.mode == "launch":
            run(jobs[0], log)  # warms the caches
        trials: list[Result] = []
        for job in jobs if len(jobs) > 1 else []:
            if row.mode == "goal":  # a trial that falls behind the best one cannot win
                job = dataclasses.replace(job, seconds=min([seconds, *tried]))
            trials.append(run(job, log))
            tried += trials[-1]["samples"]
        if trials:
            index = tried.index(max(tried) if row.mode == "speed" else min(tried))
            best, result = jobs[index], trials[index]

    samples, work_rates, best_rates = result["samples"], [], []
    facts = {"layout": best.layout, "tried": list(zip(contender.layouts, tried, strict=False))}
    if samples:
        yield result | facts
    # Once half of the repeats miss the goal, so does their median.
    while len(samples) < repeats and samples.count(math.inf) < repeats / 2:
        result = run(
            dataclasses.replace(best, settings=best.settings | {"seed": len(samples)}), log
        )
        samples = samples + result["samples"]
        if row.mode == "speed" and contender.trainer == "forge":
            work_rates.append(result["agent_steps_per_s"] * result["trained_multiply_adds"])
            # Here, since Forge limits the threads of the process that it trains in.
            best_rates.append(best_rate(result["resolved"]["precision"]))
            facts |= {"work_rate": statistics.median(work_rates), "best_rate": max(best_rates)}
        yield result | facts | {"samples": samples}


def run(job: Job, log: Path) -> Result:
    """Run one job in an empty folder, with its output in `log`."""
    with tempfile.TemporaryDirectory() as scratch, log.open("a") as output:
        job_file, result_file = Path(scratch, "job.json"), Path(scratch, "result.json")
        job_file.write_text(json.dumps(dataclasses.asdict(job)))
        prefix, variables = isolate(Path(scratch)) if job.trainer == "rllib" else ([], {})
        variables = os.environ | variables | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}
        for name in ("PYTHONDONTWRITEBYTECODE", "RAY_ADDRESS"):
            variables.pop(name, None)
        command = [*prefix, python_for(job.trainer), "-m", "experiments.bench.worker"]
        command += [job_file, result_file]
        print(job, file=output, flush=True)
        launched = time.time()
        process = psutil.Popen(command, cwd=scratch, env=variables, stdout=output, stderr=output)
        try:
            if status := process.wait(TIMEOUT_SECONDS):
                raise subprocess.SubprocessError(f"It exited with {status}. See {log}.")
        except psutil.TimeoutExpired:
            raise subprocess.SubprocessError(f"It timed out. See {log}.") from None
        finally:
            _end(process)
        result = json.loads(result_file.read_text())
    if job.mode == "launch":
        result["samples"] = [moment - launched for moment in result["samples"]]
    return result


def _end(process: psutil.Process) -> None:
    if process.is_running():
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
