"""Asks a critic what a second agent is worth, at each place in view."""

import numpy as np
import torch

from forge.models.policy import INDEX_KEY
from forge.populations.players import Player
from forge.spaces import Table
from forge.survival_layout import ALLY, COLUMN, OTHER_COLUMNS, OWN_COLUMNS, PRESENT, ROW, ROW_OFFSET


def can_place_neighbour(obs: Table) -> bool:
    """Whether observations [N, ...] have the keys and columns that a made-up agent is put in."""
    if not {"tiles", "crowd", "own", "others"} <= obs.keys():
        return False
    return (obs["own"].shape[-1], obs["others"].shape[-1]) == (OWN_COLUMNS, OTHER_COLUMNS)


def neighbour_effect(player: Player, obs: Table) -> np.ndarray:
    """The mean change in value over real observations [N, ...], when the agent is no longer
    alone: [2, view, view], for a friend and for a stranger. Memories are blank."""
    model, (count, view, _) = player.make_model(), obs["tiles"].shape

    @torch.no_grad()
    def values(table: Table) -> np.ndarray:
        rows = len(table["own"])
        index = {INDEX_KEY: np.zeros(rows, np.int64)} if player.spec.indices else {}
        return model(model.alone(table | index), torch.zeros(rows, model.state_size)).value.numpy()

    lonely = alone(obs)
    accompanied = np.stack([values(with_neighbour(lonely, ally)) for ally in (True, False)])
    return accompanied.reshape(2, count, view, view).mean(1) - values(lonely).mean()


def alone(obs: Table) -> Table:
    """The same observations with nobody else in view."""
    crowd, centre = np.zeros_like(obs["crowd"]), obs["crowd"].shape[1] // 2
    crowd[:, centre, centre] = 1
    return obs | {"crowd": crowd, "others": np.zeros_like(obs["others"])}


def with_neighbour(lonely: Table, ally: bool) -> Table:
    """Each observation with a twin of the agent on each tile in turn: [N x view x view, ...]."""
    count, view, _ = lonely["tiles"].shape
    table = {key: array.repeat(view**2, 0) for key, array in lonely.items()}
    places = np.tile(np.indices((view, view)).reshape(2, -1), count)
    table["crowd"][np.arange(count * view**2), *places] += 1
    twin, offsets = table["others"][:, 0], places.T - view // 2
    twin[:, :OWN_COLUMNS] = table["own"]
    twin[:, ROW : COLUMN + 1] = (twin[:, ROW : COLUMN + 1] + offsets).clip(0)
    twin[:, ROW_OFFSET:ALLY], twin[:, ALLY], twin[:, PRESENT] = offsets, ally, 1
    return table
