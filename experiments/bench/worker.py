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

from experiments.bench.job import GOAL_RETURN, GOAL_WINDOW, LONG_ITERATION_SECONDS, Iterate, Job


def speed(iterate: Iterate, job: Job) -> list[float]:
    """Agent-steps per second in one window, after a shorter one to warm up."""
    for least_seconds in job.seconds / 3, job.seconds:
        steps, iterations, started = 0, 0, time.perf_counter()
        while not steps or time.perf_counter() - started < least_seconds:
            steps += iterate().agent_steps
            iterations += 1
        seconds = time.perf_counter() - started
        if seconds / iterations >= LONG_ITERATION_SECONDS:
            break  # in so long an iteration, warming up is lost in the noise
    return [steps / seconds]


def goal(iterate: Iterate, job: Job) -> list[float]:
    """Seconds of training until the recent returns reach the goal; infinite past the cap."""
    recent: deque[float] = deque(maxlen=GOAL_WINDOW)
    started = time.perf_counter()
    while time.perf_counter() - started < job.seconds:
        if (mean_return := iterate().mean_return) is not None:
            recent.append(mean_return)
            print(f"{time.perf_counter() - started:.1f} s: return {mean_return:.2f}", flush=True)
        if len(recent) == GOAL_WINDOW and statistics.mean(recent) >= GOAL_RETURN:
            return [time.perf_counter() - started]
    return [math.inf]


def launch(iterate: Iterate, job: Job) -> list[float]:
    """The time of day at which the first update ends. The parent knows when it launched us."""
    iterate()
    return [time.time()]


def main(job_file: str, result_file: str) -> None:
    job = Job(**json.loads(Path(job_file).read_text()))
    trainer = importlib.import_module(f"experiments.bench.trainers.{job.trainer}")
    measure = {"speed": speed, "goal": goal, "launch": launch}[job.mode]
    with trainer.start(job) as (iterate, facts):
        samples = measure(iterate, job)
    versions = {package: version(package) for package in trainer.PACKAGES}
    Path(result_file).write_text(json.dumps({"samples": samples, "versions": versions, **facts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
