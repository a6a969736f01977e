"""Frozen copies that trail a module: target networks and magnets."""

import copy

from torch import nn


def slow_copy(module: nn.Module) -> nn.Module:
    """A frozen copy of a module, such as a target network, for `follow`."""
    slow = copy.deepcopy(module).requires_grad_(False)
    # Listed once, since walking two modules takes longer than moving their weights.
    vars(slow)["_trailing"] = list(zip(slow.parameters(), module.parameters(), strict=True))
    return slow


def follow(slow: nn.Module, rate: float) -> None:
    """Polyak averaging: move a `slow_copy` a share of the way to its module."""
    for ours, theirs in vars(slow)["_trailing"]:
        ours.lerp_(theirs, rate)
