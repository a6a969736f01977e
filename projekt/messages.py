r"""A team's policy to copy: learned messages, as in CommNet (Sukhbaatar et al., 2016).

python -m forge.train --env projekt/messages.py:Hats --trinity projekt/messages.py:TalkingTrinity \
    --horizon 16 --lr 3e-3 --steps 10k
"""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from forge import Config, Env, Inputs, Outputs, Policy, Spec, Team, TeamInputs, Trinity
from forge.spaces import Table

COLOURS = 4


class Talking(Policy):
    """Each agent sends a few numbers, and acts on its observation and the mean that it hears."""

    by_team = True

    def __init__(self, spec: Spec, hidden: int = 64, message_size: int = 2) -> None:
        super().__init__()
        self.spec, self.body = spec, nn.Sequential(nn.Linear(spec.input_size, hidden), nn.Tanh())
        self.speaker = nn.Linear(hidden, message_size)
        self.listener = nn.Sequential(nn.Linear(hidden + message_size, hidden), nn.Tanh())
        self.actor, self.critic = nn.Linear(hidden, spec.output_size), nn.Linear(hidden, 1)

    def forward(self, inputs: Inputs) -> Outputs:
        assert isinstance(inputs, TeamInputs)
        own = self.body(self.spec.flatten(inputs.obs))
        messages, present = inputs.mates(self.speaker(own))  # [N, K, message_size], [N, K]
        heard = messages.sum(1) / present.sum(1, keepdim=True).clamp(min=1)
        both = self.listener(torch.cat([own, heard], 1))
        return Outputs(self.actor(both), self.critic(both))


class TalkingTrinity(Trinity):
    def build_policy(self, config: Config, spec: Spec) -> Policy:
        return Talking(spec, config.hidden)


class Hats(Env):
    """Two agents each see the other's hat, and earn 1 for naming the colour of their own."""

    def __init__(self, worlds: int = 1) -> None:
        colour = spaces.Discrete(COLOURS)
        super().__init__([Team("pair", colour, colour, ["a", "b"])], worlds)

    def reset(self, seed: int) -> None:
        self.generators = [np.random.default_rng(seed + world) for world in range(self.worlds)]
        self._deal()

    def step(self, actions: Sequence[Table]) -> None:
        self.reward[:], self.terminated[:] = actions[0]["action"] == self.hats.ravel(), True
        self.life += 1
        self._deal()

    def _deal(self) -> None:
        self.hats = np.array([one.integers(COLOURS, size=2) for one in self.generators])
        self.obs[0]["obs"][:] = self.hats[:, ::-1].ravel()
