"""The general policy behind a fixed change of view.

A grid game gives places on the map, while a move's worth depends on where things are from the
agent. A view is worked out from the original observation alone, so it plays in the original too.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from forge.models.general import GeneralPolicy
from forge.models.policy import Inputs, Outputs, Spec


class ViewPolicy(GeneralPolicy):
    view: Callable[[Tensor], Tensor]
    """A subclass's method, from observations [N, numbers] to what the policy sees [N, width]."""
    can_unroll = GeneralPolicy.can_unroll

    def __init__(self, spec: Spec, hidden: int, recurrent: bool, width: int) -> None:
        seen = spaces.Box(-np.inf, np.inf, (width,))
        super().__init__(dataclasses.replace(spec, observation_space=seen), hidden, recurrent)
        # Rewards are rare at first, and a critic's random values would steer the actor instead.
        self.critic[-1].get_parameter("weight").detach().zero_()

    def forward(self, inputs: Inputs, steps: Sequence[int] = ()) -> Outputs:
        obs = inputs.obs | {"obs": self.view(inputs.obs["obs"].float())}
        return super().forward(dataclasses.replace(inputs, obs=obs), steps)


def misfit(shapes: list[tuple[int]], env: Any, config: Any) -> str | None:
    """A `Preset.misfit` for a view that reads unfiltered observations of one of `shapes`."""
    if config.filter_observations:
        return "filter_observations does not suit its own policy"
    for layout in env.obs_layouts:
        if [leaf.shape in shapes for leaf in layout.leaves if leaf.key == "obs"] != [True]:
            return "its observations are not the game's own"
    return None
