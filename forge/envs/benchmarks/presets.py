"""What the standard games bring to training. This module loads without numpy.

The networks are small and each row is learned from once, since a compiled world's step
costs far less than a gradient does.
"""

import functools
from typing import Any

from forge.config.preset import Preset


def _frame(env: Any) -> dict[str, Any]:
    return {"frame": env.render(0)}


def _misfit(shapes: list[tuple[int]], env: Any, config: Any) -> str | None:
    """The games' policies know what each number of an observation means."""
    if config.filter_observations:
        return "filter_observations does not suit its own policy"
    for layout in env.obs_layouts:
        if [leaf.shape in shapes for leaf in layout.leaves if leaf.key == "obs"] != [True]:
            return "its observations are not the game's own"
    return None


_PPO = {"epochs": 1, "minibatches": 4, "max_grad_norm": 0.5, "filter_observations": False}
# A team is paid only when all lift at once, so agents explore wherever their Q is flat.
_LBF_Q = {
    "envs": 256,
    "horizon": 8,
    "minibatches": 4,
    "lr": 1e-2,
    "anneal_steps": 2_000_000,
    "gamma": 0.95,
    "replay_ratio": 2.0,
    "replay_size": 100_000,
    "explore_steps": 100_000,
    "softness": 0.1,
    "correct_traces": False,
}

LBF = Preset(
    policy="forge.models.grid_games:ForagingPolicy",
    settings=_PPO
    | {
        "envs": 512,
        "horizon": 8,
        "hidden": 32,
        "lr": 1.5e-2,
        "anneal_steps": 5_000_000,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "entropy": 0.02,
        "team_reward": 1.0,
    },
    by_algorithm={
        "iql": _LBF_Q,
        "vdn": _LBF_Q,
        "qmix": _LBF_Q | {"softness": 0.03},  # with 0.1 it stalls near a return of 0.9
    },
    pictures=_frame,
    misfit=functools.partial(_misfit, [(3 * pieces,) for pieces in range(3, 513)]),
)
RWARE = Preset(
    policy="forge.models.grid_games:WarehousePolicy",
    settings=_PPO
    | {
        "envs": 256,
        "horizon": 32,
        "hidden": 64,
        "lr": 5e-3,
        "anneal_steps": 12_000_000,
        "gamma": 0.98,
        "gae_lambda": 0.95,
        "entropy": 0.03,
    },
    pictures=_frame,
    misfit=functools.partial(_misfit, [(8 + 7 * side**2,) for side in range(3, 35, 2)]),
)
SIMPLE_SPREAD = Preset(
    settings=_PPO
    | {
        "envs": 64,
        "horizon": 25,
        "minibatches": 6,
        "hidden": 32,
        "lr": 2e-2,
        "anneal_steps": 500_000,
        "gamma": 0.8,
        "gae_lambda": 0.9,
        "entropy": 0.01,
    },
    pictures=_frame,
)
