"""One seed of one row: train, score, and keep a short curve."""

import hashlib
import json
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from experiments.bench.venvs import ROOT, python_for
from experiments.benchmarks.rows import Result, Row
from experiments.common import hardware
from forge import Config, Native
from forge.config.importing import import_object
from forge.play.evaluation import evaluate, open_lineup
from forge.runs.metrics import whole_lines

FOLDER = ROOT / "runs/benchmarks"
CURVE_POINTS = 20
_MOST_WORLDS = 100
_PACKAGES = {
    "gym:lbforaging": "lbforaging",
    "gym:rware": "rware",
    "gym:Hopper": "mujoco",
    "gym:": "gymnasium",
    "pettingzoo:mpe2": "mpe2",
    "vmas:": "vmas",
    "openspiel:": "open_spiel",
}


def folder_of(row: Row, trainer: str, seed: int) -> Path:
    """An edited row gets another, so that it does not resume the old one's run."""
    stamp = hashlib.sha256(json.dumps(row.recipe(trainer)).encode()).hexdigest()[:6]
    return FOLDER / f"{row.name}-{trainer}-{seed}-{stamp}"


def forget(row: Row, trainer: str, seed: int) -> None:
    shutil.rmtree(folder_of(row, trainer, seed), ignore_errors=True)


def train(row: Row, trainer: str, seed: int) -> None:
    """Leave `trained.json` in the trial's folder. Forge goes on from its last checkpoint."""
    folder = folder_of(row, trainer, seed)
    if (trained := folder / "trained.json").exists():
        return
    result = _forge(row, seed, folder) if trainer == "forge" else _peer(row, trainer, seed, folder)
    steps, seconds = result["points"][-1][:2]
    result |= {"curve": shortened(result.pop("points")), "hardware": hardware()}
    trained.write_text(json.dumps({"env_steps": steps, "seconds": round(seconds, 2), **result}))


def scored(row: Row, trainer: str, seed: int) -> Result:
    """A trained trial's result. A peer has scored itself."""
    folder = folder_of(row, trainer, seed)
    result = json.loads((folder / "trained.json").read_text())
    if trainer == "forge":
        lineup = open_lineup(folder, Config(env=row.original) if row.original else Config())
        worlds = min(row.episodes, _MOST_WORLDS)
        played = evaluate(
            lineup, seed, worlds=worlds, deterministic=row.deterministic, episodes=row.episodes
        )
        env = row.original or row.env
        packages = ["torch", *(name for start, name in _PACKAGES.items() if env.startswith(start))]
        result |= {"score": played[row.metric], "versions": {p: version(p) for p in packages}}
    return result | {"score": round(result["score"], 4), "recipe": row.recipe(trainer)}


def shortened(points: list[list[Any]]) -> list[list[float]]:
    """(steps, seconds, value or None, its weight) by update -> a few (steps, seconds, value).

    A stretch's value is a mean over its episodes, since the worlds often time out all at once.
    """
    known = np.array([point for point in points if point[2] is not None], float).reshape(-1, 4)
    parts = np.array_split(known, min(CURVE_POINTS, len(known))) if len(known) else []
    means = ([*part[-1, :2], np.average(part[:, 2], weights=part[:, 3])] for part in parts)
    return [[float(f"{number:.4g}") for number in point] for point in means]


def _forge(row: Row, seed: int, folder: Path) -> Result:
    kind = import_object(row.config) if row.config else Config
    with Native(kind(**row.settings, seed=seed, run_dir=folder, resume="auto")) as smith:
        smith.train()
    name = f"eval/{row.metric}" if "eval_every" in row.fields else row.metric
    return {
        "points": [
            [line["env_steps"], line["seconds"], line.get(name), line["deaths"] or 1]
            for _, line in whole_lines(folder)
        ]
    }


def _peer(row: Row, trainer: str, seed: int, folder: Path) -> Result:
    folder.mkdir(parents=True, exist_ok=True)
    job = json.dumps(row.recipe(trainer) | {"seed": seed})
    command = [python_for(trainer), "-m", f"experiments.benchmarks.with_{trainer}", job, folder]
    with open(folder / "log.txt", "w") as log:
        done = subprocess.run(command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT)
    if done.returncode:
        raise subprocess.SubprocessError(f"See {folder / 'log.txt'}.")
    return json.loads((folder / "peer.json").read_text())
