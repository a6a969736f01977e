"""A GRU's run through many steps, in one call forward and one back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.kernels import product
from forge.kernels.jit import jit
from forge.kernels.mlp import Slopes
from forge.kernels.product import BLOCK, NARROW, empty, prepared, zeros
from forge.kernels.tanh import tanh

_HALF, _ONE = map(np.float32, (0.5, 1))
_VECTOR = 32


class ArrayGRU:
    """The state's half of a GRU with fixed weights, on arrays."""

    def __init__(self, weight: Tensor, bias: Tensor, half: bool) -> None:
        self._parameters, self._half = (weight, bias), product.takes_half(half)
        self._weight = _padded(weight.detach().numpy())
        self._bias = _padded(bias.detach().numpy()[:, None]).reshape(1, -1)
        self._matrix = prepared(product.transposed(self._weight), self._half)

    def __call__(
        self, from_inputs: np.ndarray, state: np.ndarray, steps: Sequence[int]
    ) -> tuple[np.ndarray, Any]:
        """Each row's next state [N, H], and what `backward` needs.

        `from_inputs` [N, 3 x H] is the inputs' share of the gates. The rest is as `GRU.forward`.
        """
        by_gate, counts = (
            from_inputs.reshape(-1, 3, state.shape[1]),
            np.array(steps or [len(state)]),
        )
        given = by_gate, np.ascontiguousarray(state), self._bias, self._matrix
        after, *kept = _unroll(*given, counts, self._half)
        return after, (*kept, self._weight, counts, self._half)

    def backward(self, kept: Any, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray, Slopes]:
        """From the derivative by the next states, those by `from_inputs`, `state` and weights.

        It overwrites `outer`.
        """
        by_inputs, by_state, by_matrix = _unroll_back(outer, *kept)
        width = outer.shape[1]
        by_weights = by_matrix.reshape(width + 1, 3, -1)[:, :, :width].reshape(width + 1, -1)
        slopes = zip(self._parameters, (by_weights[:-1].T.ravel(), by_weights[-1]), strict=True)
        return by_inputs.reshape(len(outer), -1), by_state, list(slopes)


class CompiledGRU(torch.autograd.Function):
    """Stands in for `in_torch(steps, from_inputs, state, weight, bias)`, all in float32."""

    @staticmethod
    def forward(context: Any, in_torch: Callable, steps: list[int], *tensors: Tensor) -> Tensor:
        from_inputs, state = (one.detach().contiguous().numpy() for one in tensors[:2])
        context.gru = ArrayGRU(tensors[2], tensors[3], torch.is_autocast_enabled("cpu"))
        after, context.kept = context.gru(from_inputs, state, steps)
        context.in_torch, context.steps = in_torch, steps
        context.save_for_backward(*tensors)
        return torch.from_numpy(after)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> Any:  # type: ignore[override]
        if torch.is_grad_enabled():  # a user differentiates the gradient again
            inputs = [tensor.view_as(tensor).requires_grad_() for tensor in context.saved_tensors]
            states = context.in_torch(context.steps, *inputs)
            return None, None, *torch.autograd.grad(states, inputs, outer, create_graph=True)
        outer = outer.clone(memory_format=torch.contiguous_format)
        *found, slopes = context.gru.backward(context.kept, outer.numpy())
        found += [slope.reshape(one.shape) for one, slope in slopes]
        return None, None, *map(torch.from_numpy, found)


def _padded(rows: np.ndarray) -> np.ndarray:
    """[3 x H, ...] with zeros after each gate's rows, up to a multiple of NARROW."""
    width = len(rows) // 3
    result = np.zeros((3, -(-width // NARROW) * NARROW, rows.shape[1]), np.float32)
    result[:, :width] = rows.reshape(3, width, -1)
    return result.reshape(-1, rows.shape[1])


@jit
def _unroll(
    inputs: np.ndarray,  # [N, 3, H]
    state: np.ndarray,  # [steps[0], H]
    bias: np.ndarray,  # [1, 3 x padded H]
    matrix: np.ndarray,  # [H, 3 x padded H], prepared
    steps: np.ndarray,
    half: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's next state; and its own share of the gates, the gates, and the state before."""
    count, width = len(inputs), state.shape[1]
    own, gates = empty(count, bias.shape[1]), np.empty_like(inputs)
    by_gate = own.reshape(count, 3, -1)
    before, after, first = empty(count, width), empty(count, width), 0
    for step in steps:
        for start in range(0, step, BLOCK):
            rows = slice(first + start, first + min(step, start + BLOCK))
            for row in range(rows.start, rows.stop):
                for at in range(width):
                    before[row, at] = state[row - first, at]
            product.set_product(own[rows], bias, before[rows], matrix, half)
            _step(inputs[rows], by_gate[rows], before[rows], gates[rows], after[rows])
        state, first = after[first : first + step], first + step
    return after, by_gate, gates, before


@jit
def _unroll_back(
    slopes: np.ndarray,  # [N, H], the derivative by the next states. It is overwritten.
    own: np.ndarray,
    gates: np.ndarray,
    before: np.ndarray,
    weight: np.ndarray,
    steps: np.ndarray,
    half: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The derivatives by the inputs, the first states, and the weight's transpose over the bias."""
    width, stop = slopes.shape[1], len(slopes)
    matrix = prepared(product.transposed(product.transposed(weight)), half)
    by_inputs, by_matrix = np.empty_like(gates), zeros(width + 1, len(weight))
    for index in range(len(steps) - 1, -1, -1):
        first = stop - steps[index]
        back = steps[index - 1] if index else 0  # from a row to the one before it in its run
        for start in range(first, stop, BLOCK):
            rows = slice(start, min(stop, start + BLOCK))
            count = rows.stop - start
            by_own, by_state = zeros(count, len(weight)), zeros(count, matrix.shape[1])
            found = by_inputs[rows], by_own.reshape(count, 3, -1)
            _step_back(slopes[rows], own[rows], before[rows], gates[rows], *found)
            product.add_transposed(by_matrix[:-1], before[rows], by_own, half)
            product.add_rows(by_matrix[-1:], by_own)
            product.set_product(by_state, by_state, by_own, matrix, half)
            for row in range(count):
                for at in range(width * (back > 0)):
                    by_state[row, at] += slopes[start + row, at]
                for at in range(width):
                    slopes[start + row - back, at] += by_state[row, at]
        stop = first
    return by_inputs, slopes[: steps[0]], by_matrix


@jit
def _step(
    inputs: np.ndarray, own: np.ndarray, state: np.ndarray, gates: np.ndarray, result: np.ndarray
) -> None:
    """The inputs' and the state's shares of the gates [N, 3, H], and states [N, H] -> `result`.

    `gates` [N, 3, H] gets the reset gate, the keep gate and the news, for `_step_back`.
    """
    width = state.shape[1]
    # Padded, because what is left over after the last whole vector is far slower.
    padded = -(-width // _VECTOR) * _VECTOR
    both, news = np.zeros(2 * padded, np.float32), np.zeros(padded, np.float32)
    reset, keep = both[:padded], both[padded:]
    for row in range(len(state)):
        for at in range(width):
            reset[at] = inputs[row, 0, at] + own[row, 0, at]
        for at in range(width):
            keep[at] = inputs[row, 1, at] + own[row, 1, at]
        for at in range(len(both)):
            both[at] = _HALF + _HALF * tanh(_HALF * both[at])
        for at in range(width):
            news[at] = inputs[row, 2, at] + reset[at] * own[row, 2, at]
        for at in range(padded):
            news[at] = tanh(news[at])
        for at in range(width):
            result[row, at] = news[at] + keep[at] * (state[row, at] - news[at])
        for gate, values in enumerate((reset, keep, news)):
            for at in range(width):
                gates[row, gate, at] = values[at]


@jit
def _step_back(
    slope: np.ndarray,
    own: np.ndarray,
    state: np.ndarray,
    gates: np.ndarray,
    by_inputs: np.ndarray,
    by_own: np.ndarray,
) -> None:
    """From the derivative by the result [N, H], fill those by `inputs` and `own` [N, 3, H].

    `slope` becomes the part of the derivative by `state` that does not pass through `own`.
    """
    width = state.shape[1]
    for row in range(len(state)):
        # Few arrays to a loop, or the compiler cannot rule out overlaps and uses no vectors.
        reset, keep, news, by = gates[row, 0], gates[row, 1], gates[row, 2], by_inputs[row]
        for at in range(width):
            by[2, at] = slope[row, at] * (_ONE - keep[at]) * (_ONE - news[at] * news[at])
        for at in range(width):
            by[1, at] = slope[row, at] * (state[row, at] - news[at]) * keep[at] * (_ONE - keep[at])
        for at in range(width):
            by[0, at] = by[2, at] * own[row, 2, at] * reset[at] * (_ONE - reset[at])
        for gate in range(2):
            for at in range(width):
                by_own[row, gate, at] = by[gate, at]
        for at in range(width):
            by_own[row, 2, at] = by[2, at] * reset[at]
        for at in range(width):
            slope[row, at] *= keep[at]
