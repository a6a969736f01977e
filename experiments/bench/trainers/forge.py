"""Forge, as `python -m forge.train` runs it, with its metrics and checkpoints."""

import contextlib
import json
from collections.abc import Iterator

from experiments.bench.job import Iterate, Iteration, Job
from forge.train import launch

PACKAGES = ("forge-marl", "ray", "torch", "numba", "pettingzoo", "mpe2", "magent2")


@contextlib.contextmanager
def start(job: Job) -> Iterator[tuple[Iterate, dict]]:
    with launch(job.config.replace(run_dir="run")) as smith:

        def iterate() -> Iteration:
            before = smith.pantheon.agent_steps
            metrics = smith.run()
            return Iteration(metrics["agent_steps"] - before, metrics["return"])

        resolved = json.loads((smith.run_dir / "config.json").read_text())
        policy = next(iter(smith.pantheon.player_models.values())).policy
        facts = {
            "parameters": sum(tensor.numel() for tensor in policy.parameters()),
            "resolved": {name: resolved[name] for name in ("realms", "precision")},
        }
        yield iterate, facts
