"""The default policy for the survival world."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forge import survival_layout as world
from forge.kernels.guard import can_compile
from forge.kernels.mlp import Compact
from forge.models import symmetry
from forge.models.chain import Chain
from forge.models.general import linear
from forge.models.gru import GRU, steps_of
from forge.models.policy import INDEX_KEY, Inputs, Outputs, Policy, Spec
from forge.models.survival_encoder import CHANNELS, SurvivalEncoder
from forge.models.symmetry import SymmetricLinear
from forge.spaces import Table

ENCODED_KEY = "@encoded"


class SurvivalPolicy(Policy):
    """Two symmetric layers shared by actor and critic, and with `recurrent` a GRU beside them."""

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
        plane = symmetry.grid(encoder.near, 1) + symmetry.grid(encoder.blocks, 1)
        inputs += plane * encoder.extra_planes + symmetry.unchanged(encoder.extra_own)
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
            self.memory, self.memory_head = GRU(width, width), linear(width, outputs, 0.01)
        self.central = None
        if spec.critic_size:
            layers = linear(width + spec.critic_size, width), nn.ReLU(), linear(width, 1, 0.01)
            self.central = nn.Sequential(*layers)

        self._whole, self._lower, self._upper, self._from_memory = (Chain() for _ in range(4))
        self._is_one_chain = not (recurrent or spec.indices or spec.critic_size)

    def in_numpy(self, obs: Table, half: bool) -> np.ndarray | None:
        """The params and the value side by side, if it can find them without torch."""
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or not (self._is_one_chain and self._fuses)
        ):
            return None
        layers = self.first, self.second, self.head
        return self._whole.in_numpy(self.encoder.in_numpy(obs), half, *layers)

    def forward(self, inputs: Inputs) -> Outputs:
        encoded, state = self._encode(inputs.obs), None
        if self._is_one_chain:
            heads = self._whole(encoded, self.first, self.second, self.head)
            return Outputs(heads[:, :-1], heads[:, -1])
        seen = self._lower(encoded, self.first)
        if self.identity is not None:
            seen = seen + 0.1 * self.identity(inputs.obs[INDEX_KEY])
        seen = seen.relu_()
        if self.central is None:
            heads = self._upper(seen, self.second, self.head)
            value = heads[:, -1]
        else:
            features = self._upper(seen, self.second).relu_()
            heads = self.head(features)
            value = self.central(torch.cat([features, inputs.critic], 1))
        if self.state_size:
            state = self.memory.unroll(seen, inputs.state, steps_of(inputs))
            heads = heads + self._from_memory(state, self.memory_head)
            value = heads[:, -1] if self.central is None else value
        return Outputs(heads[:, :-1], value, state)

    def _encode(self, obs: dict[str, Tensor]) -> Tensor | Compact:
        if ENCODED_KEY in obs:
            return obs[ENCODED_KEY]
        return (
            self.encoder.compact(obs)
            if can_compile(obs["own"]) and self._fuses
            else self.encoder(obs)
        )

    @property
    def _fuses(self) -> bool:
        """Whether the encoder may hand its bytes straight to a compiled first layer."""
        is_plain = type(self.encoder) is SurvivalEncoder and not self.encoder._forward_hooks
        return is_plain and torch.get_num_threads() == 1


def _agent_features(columns: Sequence[int]) -> symmetry.Features:
    """The place on the map is left untied, so that a population can prefer a region."""
    special = {world.ROW: symmetry.untied(1), world.COLUMN: symmetry.untied(1)}
    special |= {world.ROW_OFFSET: symmetry.vector(), world.COLUMN_OFFSET: symmetry.unchanged(0)}
    parts = (special.get(column, symmetry.unchanged(1)) for column in columns)
    return sum(parts, symmetry.unchanged(0))
