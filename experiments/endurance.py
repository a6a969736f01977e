"""A run that is killed again and again, and a long run's memory."""

import contextlib
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from experiments.common import evaluate, fresh, run_parts, show
from forge import Config, Native
from forge.cluster.cluster import object_store_bytes
from forge.runs.metrics import read_metrics

KILLS, STEPS, ENVS = 30, 7_000_000, 16


def launch(run: Path, *flags: object) -> subprocess.Popen:
    """The same command every time, as a scheduler would requeue it."""
    job = [
        "--run-dir",
        run,
        "--resume",
        "auto",
        "--checkpoint-seconds",
        2,
        "--max-restarts",
        99,
        *flags,
    ]
    command = [sys.executable, "-m", "forge.train", *map(str, job)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def await_updates(driver: subprocess.Popen, run: Path, count: int) -> None:
    """Wait until the driver has written `count` more lines of metrics. It must not exit."""
    log, seen = run / "metrics.jsonl", []
    while len(seen) <= count:
        if driver.poll() is not None:
            raise RuntimeError(f"The trainer exited with {driver.returncode}.")
        size = log.stat().st_size if log.exists() else 0
        # A resume first cuts the file back to its checkpoint.
        seen = [size] if not seen or size < seen[-1] else seen + [size] * (size > seen[-1])
        time.sleep(0.02)


def realms_of(driver: subprocess.Popen) -> list[psutil.Process]:
    """The driver's descendants that Ray has named as actors."""
    found = []
    for child in psutil.Process(driver.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] if child.name().startswith("ray::Host") else []
    return found


def kill_repeatedly(run: Path, kills: int, seed: int, *flags: object) -> dict[str, int]:
    """Kill a realm or the driver at random moments, then let the run reach its budget."""
    rng, counts = random.Random(seed), {"realm": 0, "driver": 0, "left behind": 0}
    driver = launch(run, *flags)
    try:
        for victim in rng.sample(["realm", "driver"] * -(-kills // 2), kills):
            await_updates(driver, run, rng.randint(3, 6))
            time.sleep(rng.random() * 0.2)
            counts[victim] += 1
            if victim == "realm":
                rng.choice(realms_of(driver)).kill()
                continue
            family = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(signal.SIGKILL)
            driver.wait()
            driver = launch(run, *flags)
            alive = psutil.wait_procs(family, timeout=10)[1]
            counts["left behind"] += sum(one.status() != psutil.STATUS_ZOMBIE for one in alive)
        if driver.wait() != 0:
            raise RuntimeError(f"The trainer exited with {driver.returncode}.")
    finally:
        driver.kill()
    return counts


def kills() -> None:
    budget, run = ("--envs", ENVS, "--steps", STEPS, "--anneal-steps", STEPS), fresh("killed")
    counts = kill_repeatedly(run, KILLS, 0, *budget)
    updates = [line["update"] for line in read_metrics(run)]
    calm = []
    for seed in 0, 1:
        folder = fresh(f"undisturbed-{seed}")
        launch(folder, *budget, "--seed", seed).wait()
        calm.append(evaluate(folder)["lifetime"])
    lifetime, once = evaluate(run)["lifetime"], updates == list(range(1, len(updates) + 1))
    show(
        "kills",
        **counts,
        each_update_once=once,
        lifetime=lifetime,
        undisturbed=calm,
        share=lifetime / np.mean(calm),
    )


def own_megabytes() -> float:
    """Anonymous memory of this process and its descendants, with shared pages counted once.

    Pages that files back are left out, as their share moves when other programs load them too.
    """
    family = psutil.Process(), *psutil.Process().children(recursive=True)
    totals = "".join(Path(f"/proc/{one.pid}/smaps_rollup").read_text() for one in family)
    return sum(map(int, re.findall(r"Pss_Anon: +(\d+) kB", totals))) * 1024 / 1e6


def memory() -> None:
    """Growth compares peaks, since clearing the buffers makes memory a sawtooth."""
    early, late = [], []
    with Native(Config(run_dir=fresh("long"))) as smith:
        while (metrics := smith.run())["seconds"] < 1200:
            total = own_megabytes() + object_store_bytes(smith.resources.cluster) / 1e6
            (early if metrics["seconds"] < 120 else late).append(total)
    growth = max(late) / max(early) - 1
    show(
        "memory",
        updates=metrics["update"],
        first_2_minutes=max(early),
        after=max(late),
        growth=growth,
    )
    lines = [line for line in read_metrics(smith.run_dir) if "memory_mb" in line]
    shared = [line["memory_mb"] for line in lines if 100 <= line["update"] <= 1024]
    show("updates 100 to 1,000", first=shared[0], last=shared[-1], peak=max(shared))


if __name__ == "__main__":
    run_parts(__doc__, {"kills": kills, "memory": memory})
