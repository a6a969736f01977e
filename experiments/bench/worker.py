"""Measure one trainer by one clock: python -m experiments.bench.worker JOB.json RESULT.json"""

import importlib
import json
import math
import statistics
import sys
import time
from collections import deque
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from experiments.bench.job import (
    GOAL_RETURN,
    GOAL_WINDOW,
    LONG_ITERATION_SECONDS,
    Iterate,
    Job,
    Unit,
)


def speed(iterate: Iterate, job: Job) -> dict[str, Any]:
    """Steps per second in one window, after a shorter one to warm up."""
    for least_seconds in job.seconds / 3, job.seconds:
        done, started = [], time.perf_counter()
        while not done or time.perf_counter() - started < least_seconds:
            done.append(iterate())
        seconds = time.perf_counter() - started
        if seconds / len(done) >= LONG_ITERATION_SECONDS:
            break  # in so long an iteration, warming up is lost in the noise
    rates = {unit: sum(getattr(one, unit) for one in done) / seconds for unit in get_args(Unit)}
    return {"samples": [rates[job.unit]], "agent_steps_per_s": rates["agent_steps"]}


def goal(iterate: Iterate, job: Job) -> dict[str, Any]:
    """Seconds of training until the recent returns reach the goal; infinite past the cap."""
    recent: deque[float] = deque(maxlen=GOAL_WINDOW)
    started = time.perf_counter()
    while time.perf_counter() - started < job.seconds:
        if (mean_return := iterate().mean_return) is not None:
            recent.append(mean_return)
            print(f"{time.perf_counter() - started:.1f} s: return {mean_return:.2f}", flush=True)
        if len(recent) == GOAL_WINDOW and statistics.mean(recent) >= GOAL_RETURN:
            return {"samples": [time.perf_counter() - started]}
    return {"samples": [math.inf]}


def launch(iterate: Iterate, job: Job) -> dict[str, Any]:
    """The time of day at which the first update ends. The parent knows when it launched us."""
    iterate()
    return {"samples": [time.time()]}


def main(job_file: str, result_file: str) -> None:
    job = Job(**json.loads(Path(job_file).read_text()))
    trainer = importlib.import_module(f"experiments.bench.trainers.{job.trainer}")
    measure = {"speed": speed, "goal": goal, "launch": launch}[job.mode]
    with trainer.start(job) as (iterate, facts):
        result = measure(iterate, job)
    versions = {package: version(package) for package in trainer.PACKAGES}
    Path(result_file).write_text(json.dumps(result | facts | {"versions": versions}))


if __name__ == "__main__":
    main(*sys.argv[1:])
