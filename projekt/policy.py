"""A policy that attends to the visible agents, and learns which of them to attack."""

import torch
from torch import nn

from forge import Inputs, Outputs, Policy, Spec
from forge.models import SurvivalEncoder
from forge.survival_layout import AGE, MOVES, OTHER_COLUMNS, PRESENT, STYLES

GROWN_UP = 32


class AttentionPolicy(Policy):
    """Each visible agent is a token. One query reads the tokens, and another points at a target.

    It needs combat with targets, so that the action is [move, style, target].
    """

    def __init__(self, spec: Spec, hidden: int, token_size: int) -> None:
        super().__init__()
        self.terrain = SurvivalEncoder(spec)
        self.body = nn.Sequential(nn.Linear(self.terrain.size, hidden), nn.ReLU())
        self.token = nn.Sequential(nn.Linear(OTHER_COLUMNS, token_size), nn.ReLU())
        self.reader = nn.Linear(hidden, token_size)
        self.mixer = nn.Sequential(nn.Linear(hidden + token_size, hidden), nn.ReLU())
        self.sizes = [len(MOVES) + len(STYLES), token_size, 1]
        self.heads = nn.Linear(hidden, sum(self.sizes))
        nn.init.normal_(self.heads.weight, std=0.003)  # so that it starts close to random play
        nn.init.zeros_(self.heads.bias)

        limits = torch.tensor(spec.observation_space["others"].high[0]).float()  # type: ignore[index]
        limits[AGE] = GROWN_UP
        self.limits = nn.Buffer(limits.clamp(min=1))

    def forward(self, inputs: Inputs) -> Outputs:
        others = inputs.obs["others"]  # [N, K, columns]
        present = others[:, :, PRESENT] > 0
        tokens = self.token((others / self.limits).clamp(max=1)) * present[:, :, None]
        body = self.body(self.terrain(inputs.obs))

        scores = (tokens * self.reader(body)[:, None]).sum(2)
        attention = scores.masked_fill(~present, -1e4).softmax(1)
        seen = (attention[:, :, None] * tokens).sum(1)

        logits, pointer, value = self.heads(self.mixer(torch.cat([body, seen], 1))).split(
            self.sizes, 1
        )
        # Forge masks the rows where no agent is.
        targets = (tokens * pointer[:, None]).sum(2)
        return Outputs(torch.cat([logits, targets], 1), value)
