"""A comparison in the raw form that marl-eval (Gorsane et al., 2022) reads."""

import logging
from typing import Any

import numpy as np

from forge.study.comparison import Comparison
from forge.study.results import binned

STEPS = 20

log = logging.getLogger(__name__)


def raw_data(study: Comparison) -> dict[str, Any]:
    """By family, task, method, run and step. marl-eval needs as many runs and steps everywhere."""
    cells = {cell: runs for cell, runs in study.cells.items() if cell[1] in study.shared}
    count = min(map(len, cells.values()))
    if count < max(map(len, cells.values())):
        log.warning(f"marl-eval needs equal numbers of runs, so its file has {count} of each.")
    everyone = [run for runs in cells.values() for run in runs]
    x = "env_steps" if all(run.has("env_steps") for run in everyone) else "agent_steps"
    data: dict[str, Any] = {}
    for env in study.shared:
        family, _, task = env.partition(":")
        methods = data.setdefault(family, {}).setdefault(task or family, {})
        chosen = {method: cells[method, env][:count] for method in study.methods}
        end = min(np.nanmax(run.columns[x]) for runs in chosen.values() for run in runs)
        edges = np.linspace(0, end, STEPS + 1)
        for method, runs in chosen.items():
            methods[method] = {}
            for number, run in enumerate(runs, 1):
                values = binned(run.curve(study.metric, x), edges)
                steps: dict[str, Any] = {
                    f"step_{step}": {"step_count": round(edges[step]), study.metric: [value]}
                    for step, value in enumerate(values.tolist(), 1)
                }
                steps["absolute_metrics"] = {study.metric: [run.final(study.metric)]}
                methods[method][f"run_{number}"] = steps
    return data
