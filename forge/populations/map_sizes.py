"""Lets a policy that was trained on one size of map play on another."""

from dataclasses import replace
from typing import Any

import numpy as np

from forge.config import Config, preset_of
from forge.envs.base import Env
from forge.populations.players import Player
from forge.spaces import Layout


def sized_for(player: Player, env: Env, config: Config) -> Player:
    """The player with the bounds of `env`, if those of places are all that differs.

    Its policy is then built for them, so one that scales a place by its bound finds the edge of
    the map where it was in training.
    """
    if player.spec.observations in env.obs_layouts:
        return player
    for group in env.groups:
        if same_but_for_size(player.spec.observations, env.obs_layouts[group], config):
            space = env.teams[group].observation_space
            return replace(player, spec=replace(player.spec, observation_space=space))
    return player


def same_but_for_size(one: Layout, other: Layout, config: Config) -> bool:
    """Whether two observation spaces differ only in the world's `Preset.place_columns`."""
    columns = preset_of(config).place_columns
    return one == other or (bool(columns) and _outline(one, columns) == _outline(other, columns))


def _outline(layout: Layout, columns: Any) -> list[tuple[Any, ...]]:
    outline = []
    for leaf in layout.leaves:
        bounds = np.stack([leaf.low, leaf.high])
        if leaf.shape:
            bounds[..., np.isin(range(leaf.shape[-1]), columns.get(leaf.key, ()))] = 0
        outline.append((leaf.path, leaf.categorical, leaf.dtype, bounds.tolist()))
    return outline
