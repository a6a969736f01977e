"""Random legal actions."""

import numpy as np

from forge.envs.base import Env
from forge.spaces import ActionLayout, Table


def random_actions(layout: ActionLayout, mask: np.ndarray, rng: np.random.Generator) -> Table:
    """One action per row of `mask`, bool [N, logits], uniform among each branch's legal choices.

    Continuous actions are uniform between finite bounds, and near zero or the bound otherwise.
    """
    rows = len(mask)
    scores = np.where(mask, rng.random(mask.shape, np.float32), np.float32(-1))
    discrete = np.empty((rows, len(layout.branches)), np.int64)
    start = 0
    for branch, choices in enumerate(layout.branches.tolist()):
        discrete[:, branch] = scores[:, start : start + choices].argmax(1)
        start += choices
    return layout.decode(discrete, rng.uniform(-1, 1, (rows, layout.dimensions)))


def random_tables(env: Env, rng: np.random.Generator) -> list[Table]:
    """Random legal actions for `env.step`."""
    drawn = {g: random_actions(env.action_layouts[g], env.masks[g], rng) for g in env.groups}
    return [drawn[group] for group in env.group_of_team]
