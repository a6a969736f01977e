"""The default policy for the survival world."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from forge import survival_layout as world
from forge.models import symmetry
from forge.models.general import linear
from forge.models.memory import Memory
from forge.models.policy import INDEX_KEY, Inputs, Outputs, Policy, Spec
from forge.models.survival_encoder import CHANNELS, SurvivalEncoder
from forge.models.symmetry import SymmetricLinear


class SurvivalPolicy(Policy):
    """Two symmetric layers shared by actor and critic, and with `recurrent` a GRU beside them."""

    _unrolls = True

    def __init__(self, spec: Spec, hidden: int = 64, recurrent: bool = False) -> None:
        super().__init__()
        fights = len(spec.actions.branches) > 1
        # Without combat, the crowd on each tile says all that matters about the others.
        columns = tuple(range(world.OTHER_COLUMNS)) if fights else ()
        self.encoder = encoder = SurvivalEncoder(spec, columns)
        inputs = symmetry.grid(encoder.near, CHANNELS) + symmetry.grid(encoder.blocks, CHANNELS)
        inputs += (
            _agent_features(range(world.OWN_COLUMNS)) + _agent_features(columns) * encoder.visible
        )
        units, outputs = symmetry.hidden_units(hidden), spec.output_size + 1
        heads = symmetry.at(np.array(world.MOVE_OFFSETS)) + symmetry.unchanged(
            outputs - len(world.MOVES)
        )
        self.first = SymmetricLinear(inputs, units, gain=1, pace=4)
        self.second = SymmetricLinear(units, units, gain=2**0.5, pace=4)
        self.head = SymmetricLinear(units, heads, gain=0.03, pace=1.5)

        width = len(units)
        self.identity = nn.Embedding(spec.indices, width) if spec.indices else None
        if recurrent:
            self.state_size = width
            self.memory, self.memory_head = Memory(width, width), linear(width, outputs, 0.01)
        self.central = None
        if spec.critic_size:
            layers = linear(width + spec.critic_size, width), nn.ReLU(), linear(width, 1, 0.01)
            self.central = nn.Sequential(*layers)

    def forward(self, inputs: Inputs) -> Outputs:
        seen, state = self.first(self.encoder(inputs.obs)), None
        if self.identity is not None:
            seen = seen + 0.1 * self.identity(inputs.obs[INDEX_KEY])
        seen = seen.relu_()
        features = self.second(seen).relu_()
        heads = self.head(features)
        if self.state_size:
            state = self.memory.unroll(seen, inputs.state, inputs._steps)
            heads = heads + self.memory_head(state)
        value = heads[:, -1]
        if self.central is not None:
            value = self.central(torch.cat([features, inputs.critic], 1))
        return Outputs(heads[:, :-1], value, state)


def _agent_features(columns: Sequence[int]) -> symmetry.Features:
    """The place on the map is left untied, so that a population can prefer a region."""
    special = {world.ROW: symmetry.untied(1), world.COLUMN: symmetry.untied(1)}
    special |= {world.ROW_OFFSET: symmetry.vector(), world.COLUMN_OFFSET: symmetry.unchanged(0)}
    parts = (special.get(column, symmetry.unchanged(1)) for column in columns)
    return sum(parts, symmetry.unchanged(0))
