"""The default policies' GRU, which can take whole runs of steps in one call."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from forge.models import kernels
from forge.models.activation import is_worth_compiling


class Memory(nn.GRUCell):
    def unroll(self, features: Tensor, state: Tensor, steps: Sequence[int]) -> Tensor:
        """features [N, inputs], first states [steps[0], width] -> each row's next state [N, width].

        Rows are ordered by step. Step t has `steps[t]` rows, which continue the first rows of the
        step before. Without `steps`, all rows are one step.
        """
        # The inputs' share of the gates needs no order, so it is one large product.
        from_inputs = functional.linear(features, self.weight_ih, self.bias_ih)
        compiled = is_worth_compiling(from_inputs, (torch.float32, torch.bfloat16))
        run = _Compiled.apply if compiled else _in_torch
        return run(list(steps) or [len(features)], from_inputs, state, self.weight_hh, self.bias_hh)


def _in_torch(
    steps: list[int], from_inputs: Tensor, state: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    sizes, states = [2 * state.shape[1], state.shape[1]], []
    for now in from_inputs.split(steps) if len(steps) > 1 else [from_inputs]:
        state = state if len(now) == len(state) else state[: len(now)]
        gates, news = now.split(sizes, 1)
        own_gates, own = functional.linear(state, weight, bias).split(sizes, 1)
        reset, keep = (gates + own_gates).sigmoid_().chunk(2, 1)
        state = torch.lerp(torch.addcmul(news, reset, own).tanh_().float(), state, keep.float())
        states.append(state)
    return torch.cat(states) if len(states) > 1 else state


class _Compiled(torch.autograd.Function):
    """`_in_torch` with compiled gates, and one product over all steps for the weight's gradient.

    The products have the precision of `from_inputs`. Gates and states are always float32.
    """

    @staticmethod
    def forward(context: Any, steps: list[int], *tensors: Tensor) -> Tensor:
        from_inputs, state, weight, bias = (tensor.detach() for tensor in tensors)
        precision, from_inputs = from_inputs.dtype, from_inputs.float()
        weight, bias = weight.to(precision), bias.to(precision)
        own, gates = torch.empty_like(from_inputs), torch.empty_like(from_inputs)
        before, after = (state.new_empty(len(own), state.shape[1]) for _ in range(2))
        for rows in _rows(steps):
            before[rows] = state[: rows.stop - rows.start]
            if precision == own.dtype:
                torch.addmm(bias, before[rows], weight.T, out=own[rows])
            else:
                own[rows] = functional.linear(before[rows].to(precision), weight, bias)
            shares = _by_gate(from_inputs[rows]), _by_gate(own[rows])
            state = after[rows]
            kernels.gru_step(*shares, before[rows].numpy(), _by_gate(gates[rows]), state.numpy())
        context.steps = steps
        context.save_for_backward(own, gates, before, *tensors)
        return after

    @staticmethod
    def backward(context: Any, outer: Tensor) -> Any:  # type: ignore[override]
        own, gates, before, *tensors = context.saved_tensors
        if torch.is_grad_enabled():  # a user differentiates the gradient again
            inputs = [tensor.view_as(tensor).requires_grad_() for tensor in tensors]
            states = _in_torch(context.steps, inputs[0].float(), *inputs[1:])
            return None, *torch.autograd.grad(states, inputs, outer, create_graph=True)
        precision, wants_first = tensors[0].dtype, context.needs_input_grad[2]
        weight = tensors[2].to(precision)
        by_inputs, by_own = torch.empty_like(own), torch.empty_like(own)
        slopes, later = outer.clone(memory_format=torch.contiguous_format), outer[:0]
        for rows in reversed(_rows(context.steps)):
            slope = slopes[rows]
            slope[: len(later)] += later
            seen = _by_gate(own[rows]), before[rows].numpy(), _by_gate(gates[rows])
            found = _by_gate(by_inputs[rows]), _by_gate(by_own[rows])
            kernels.gru_step_back(slope.numpy(), *seen, *found)
            if rows.start or wants_first:
                later = slope.add_(by_own[rows].to(precision) @ weight)
        by_weight = by_own.to(precision).T @ before.to(precision)
        return None, by_inputs, later if wants_first else None, by_weight, by_own.sum(0)


def _rows(steps: list[int]) -> list[slice]:
    edges = itertools.accumulate(steps, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _by_gate(shares: Tensor) -> Any:
    """[N, 3 x width] -> an array [N, 3, width] on the same memory."""
    return shares.numpy().reshape(len(shares), 3, -1)
