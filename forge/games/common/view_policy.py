"""The general policy behind a fixed change of view.

A grid game gives places on the map, while a move's worth depends on where things are from the
agent. A view is worked out from the original observation alone, so it plays in the original too.
"""

import dataclasses
from collections.abc import Callable, Container, Sequence

import numpy as np
from gymnasium import spaces
from torch import Tensor

from forge.errors import UsageError
from forge.models.general import GeneralPolicy
from forge.models.policy import Inputs, Outputs, Spec
from forge.spaces import Leaf


class ViewPolicy(GeneralPolicy):
    view: Callable[[Tensor], Tensor]
    """A subclass's method, from observations [N, numbers] to what the policy sees [N, width]."""
    reads_raw = True
    can_unroll = GeneralPolicy.can_unroll

    def __init__(
        self, spec: Spec, hidden: int, recurrent: bool, activation: str, width: int
    ) -> None:
        viewed = dataclasses.replace(spec, observation_space=spaces.Box(-np.inf, np.inf, (width,)))
        super().__init__(viewed, hidden, recurrent, activation=activation)
        self.zero_value()  # rewards are rare at first

    def forward(self, inputs: Inputs, steps: Sequence[int] = ()) -> Outputs:
        obs = inputs.obs | {"obs": self.view(inputs.obs["obs"].float())}
        return super().forward(dataclasses.replace(inputs, obs=obs), steps)


def observed(spec: Spec, policy: str, game: str, sizes: Container[int]) -> Leaf:
    """The observation's one leaf, or a UsageError unless it is a vector of one of `sizes`."""
    leaf, *others = spec.observations.leaves
    if others or leaf.key != "obs" or len(leaf.shape) != 1 or leaf.size not in sizes:
        raise UsageError(f"{policy} reads what {game} shows, not {spec.observation_space}.")
    return leaf
