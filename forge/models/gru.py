"""The default policies' GRU, which can take whole runs of steps in one call.

It is no MinGRU, since on a CPU both are bound by their matrix products, and at equal numbers of
parameters they cost the same.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from forge.kernels.gru import ArrayGRU, CompiledGRU
from forge.kernels.guard import can_multiply
from forge.kernels.mlp import ArrayMLP, Compact, Slopes
from forge.models.chain import Chain, is_plain


class GRU(nn.GRUCell):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width)
        self._chain = Chain()

    def forward(self, features: Tensor, state: Tensor, *steps: int) -> Tensor:  # type: ignore[override]
        """features [N, inputs], first states [steps[0], width] -> each row's next state [N, width].

        Rows are ordered by step. Step t has `steps[t]` rows, which continue the first rows of the
        step before. Without `steps`, all rows are one step.
        """
        # The inputs' share of the gates needs no order, so it is one large product.
        from_inputs = self._chain.linear(features, self.weight_ih, self.bias_ih)
        tensors = from_inputs, state, self.weight_hh, self.bias_hh
        if can_multiply(from_inputs) and can_multiply(state) and len(state):
            return CompiledGRU.apply(_in_torch, list(steps) or [len(features)], *tensors)
        return _in_torch(list(steps), *tensors)


class ArrayMemory(NamedTuple):
    """A `GRU` with fixed weights, on arrays."""

    inputs: ArrayMLP
    gates: ArrayGRU

    @classmethod
    def of(cls, memory: nn.Module, half: bool) -> "ArrayMemory | None":
        """None if torch must run it."""
        if not (is_plain(memory, GRU) and isinstance(memory, GRU)):
            return None
        inputs = memory._chain.linear_on_arrays(half, memory.weight_ih, memory.bias_ih)
        return cls(inputs, ArrayGRU(memory.weight_hh, memory.bias_hh, half)) if inputs else None

    def __call__(
        self, features: np.ndarray, state: np.ndarray, steps: Sequence[int], keep: bool
    ) -> tuple[np.ndarray, Any]:
        """As `GRU.forward`. With `keep` it also gives what `backward` needs."""
        from_inputs, for_inputs = self.inputs(Compact.joined(features), keep)
        after, for_gates = self.gates(from_inputs, state, steps)
        return after, (for_inputs, for_gates)

    def backward(
        self, kept: Any, outer: np.ndarray, columns: range = range(0)
    ) -> tuple[np.ndarray, Slopes]:
        """As `ArrayMLP.backward`. It overwrites `outer`."""
        by_inputs, _, of_gates = self.gates.backward(kept[1], outer)
        by_features, of_inputs = self.inputs.backward(kept[0], by_inputs, columns)
        return by_features, of_inputs + of_gates


def _in_torch(
    steps: list[int], from_inputs: Tensor, state: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    sizes = [2 * state.shape[1], state.shape[1]]
    states: list[Tensor] = []
    for now in from_inputs.split(steps) if len(steps) > 1 else [from_inputs]:
        if states and len(now) < len(state):  # a lone step must not fix a graph's batch size
            state = state[: len(now)]
        gates, news = now.split(sizes, 1)
        own_gates, own = functional.linear(state, weight, bias).split(sizes, 1)
        reset, keep = (gates + own_gates).sigmoid_().chunk(2, 1)
        state = torch.lerp(torch.addcmul(news, reset, own).tanh_().float(), state, keep.float())
        states.append(state)
    return torch.cat(states) if len(states) > 1 else state
