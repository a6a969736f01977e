"""The default policies' GRU against a MinGRU (Feng et al., 2024), which trains by a scan.

Microseconds per agent-step on one core: acting, and then a training pass with its gradient.
"""

import time

import torch
from torch import Tensor, nn

from experiments.common import hardware, in_turns, show
from forge.cluster import Cluster
from forge.models.chain import Chain
from forge.models.gru import GRU

WIDTH, STEPS, LIVES = 152, 16, 128


class MinGRU(nn.Linear):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, 2 * width)
        self._chain = Chain()

    def forward(self, features: Tensor, state: Tensor, *steps: int) -> Tensor:
        """As `GRU.forward`, for runs of one length."""
        both = self._chain.linear(features, self.weight, self.bias)
        gates, news = both.view(len(steps), len(state), -1).chunk(2, 2)
        # On one core, a loop over the steps is the cheapest scan.
        states = [state]
        for gate, new in zip(gates.sigmoid(), news, strict=True):
            states.append(torch.lerp(states[-1], new, gate))
        return torch.cat(states[1:])


def microseconds(cell: GRU | MinGRU, width: int) -> float:
    features = torch.randn(STEPS * LIVES, WIDTH, requires_grad=True)
    state, started = torch.zeros(LIVES, width), time.process_time()
    with torch.no_grad():
        for part in features.chunk(4):
            cell(part, state.repeat(STEPS // 4, 1), len(part))
    cell(features, state, *[LIVES] * STEPS).sum().backward()
    return (time.process_time() - started) / len(features) * 1e6


if __name__ == "__main__":
    print(hardware())
    cells = [
        (kind(WIDTH, n), n) for kind, n in ((GRU, WIDTH), (MinGRU, WIDTH), (MinGRU, 3 * WIDTH))
    ]
    with Cluster("local"):
        costs = in_turns(*(lambda pair=pair: microseconds(*pair) for pair in cells))
    for (cell, width), cost in zip(cells, costs, strict=True):
        parameters = sum(part.numel() for part in cell.parameters())
        show(type(cell).__name__, width=width, parameters=parameters, microseconds=cost)
