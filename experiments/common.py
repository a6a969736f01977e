"""What the experiments share. Run each from the project's root: python -m experiments.NAME"""

import argparse
import contextlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forge import Config, Native
from forge.cluster.machine import usable_cores


def run_parts(description: str | None, parts: dict[str, Callable[[], None]]) -> None:
    """Run the parts named on the command line, by default all, one after another."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}")
    print(hardware(), flush=True)
    for name in chosen:
        parts[name]()


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    return f"{usable_cores()} cores, {names[0] if names else platform.processor()}"


def show(label: str, **figures: Any) -> None:
    print(label, json.dumps(figures, default=float), flush=True)


def fresh(name: str) -> Path:
    """A new run folder that is kept, for TensorBoard and the viewer."""
    return Path("runs", "experiments", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")


@contextlib.contextmanager
def scratch_runner(config: Config) -> Iterator[Native]:
    with tempfile.TemporaryDirectory() as folder, Native(config.replace(run_dir=folder)) as smith:
        yield smith


def speed(config: Config, seconds: float = 8, warm_up: int = 3) -> float:
    """Agent-steps per second by the wall clock, over whole updates."""
    with scratch_runner(config) as smith:
        for _ in range(warm_up):
            smith.run()
        steps, started = smith.pantheon.agent_steps, time.perf_counter()
        while time.perf_counter() - started < seconds:
            smith.run()
        return (smith.pantheon.agent_steps - steps) / (time.perf_counter() - started)


def evaluate(run: Any, *flags: Any) -> dict[str, Any]:
    """The result of `python -m forge.evaluate`."""
    command = [sys.executable, "-m", "forge.evaluate", *map(str, (run, "--json", *flags))]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Pin this process, and those that it starts, to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
