"""The figures that a world works out from the policies themselves, without playing."""

import functools
from typing import Any

import numpy as np
import torch

from forge.config.fields import preset_of
from forge.config.values import found
from forge.envs.base import Env
from forge.envs.stack import unstacked
from forge.models.policy import INDEX_KEY
from forge.play.lineup import Lineup
from forge.populations.players import is_random
from forge.spaces import Table


def measures(lineup: Lineup, env: Env, deterministic: bool) -> dict[str, Any]:
    """What `Preset.measures` gives for the players of the first world."""
    measure = preset_of(lineup.config).measures
    if measure is None:
        return {}
    return found(measure)(unstacked(env), functools.partial(_chances, lineup, deterministic))


@torch.no_grad()
def _chances(
    lineup: Lineup, deterministic: bool, agent: int, obs: Table, mask: np.ndarray
) -> np.ndarray | None:
    player = lineup.players[lineup.seats[agent % len(lineup.seats)]]
    layout = player.spec.actions
    starts = np.cumsum(layout.branches) - layout.branches
    if player.script is not None:
        legal = np.add.reduceat(mask, starts, 1, dtype=int).repeat(layout.branches, 1)
        return mask / legal if is_random(player) else None
    model = player.make_model()
    if model.state_size or lineup.with_own_acts().players[0].own_act:
        return None
    index = {INDEX_KEY: np.full(len(mask), agent)} if player.spec.indices else {}
    params = model(model.alone(obs | index), torch.zeros(len(mask), 0)).params.contiguous().numpy()
    if not deterministic:
        return player.algorithm.probabilities(player.spec, params, mask)
    choices = player.algorithm.choose(player.spec, params, mask, None)[0]
    certain = np.zeros(mask.shape)
    np.put_along_axis(certain, starts + choices, 1, 1)
    return certain
