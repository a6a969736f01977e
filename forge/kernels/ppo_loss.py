"""PPO's loss for discrete actions in one pass, which spares some sixty small torch operations."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.kernels.jit import jit
from forge.kernels.softmax import LANES, softmax

PLAYED = ("mask", "choices", "log_prob", "advantage", "target")


def ppo_slopes(
    params: np.ndarray,
    value: np.ndarray,
    played: Sequence[np.ndarray],
    branches: np.ndarray,
    weights: tuple[Any, ...],
) -> tuple[float, list[float], list[np.ndarray]]:
    """The mean loss, the means of its terms, and the summed loss's derivatives by both inputs.

    `played` has the batch's `PLAYED`. `weights` are the clip range, the value's weight, the
    entropy's, and the value's scale.
    """
    weights = tuple(map(float, weights))
    arguments: Any = *map(np.ascontiguousarray, (params, value, *played)), branches, *weights
    means, *slopes = _terms_and_slopes(*arguments)
    terms = means.tolist()
    return terms[0] + weights[1] * terms[1] - weights[2] * terms[2], terms, slopes


def ppo_loss(
    params: Tensor,
    value: Tensor,
    batch: Any,
    branches: np.ndarray,
    weights: tuple[Any, ...],
    in_torch: Callable[[Tensor, Tensor], Any],
) -> tuple[Tensor, list[float]]:
    """What `in_torch(params, value)` gives: the mean loss, and the means of its terms."""
    played = [getattr(batch, name).numpy(force=True) for name in PLAYED]
    outputs = params.numpy(force=True), value.numpy(force=True)
    loss, terms, slopes = ppo_slopes(*outputs, played, branches, weights)
    return _WithSlopes.apply(loss, slopes, in_torch, params, value), terms


class _WithSlopes(torch.autograd.Function):
    """A loss whose derivatives by the inputs are known already."""

    @staticmethod
    def forward(context: Any, loss: float, slopes: Any, in_torch: Any, *inputs: Tensor) -> Tensor:
        context.slopes, context.in_torch = slopes, in_torch
        context.save_for_backward(*inputs)
        return torch.tensor(loss, dtype=torch.float32)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> Any:  # type: ignore[override]
        if torch.is_grad_enabled():  # a user differentiates the gradient again
            inputs = [tensor.view_as(tensor).requires_grad_() for tensor in context.saved_tensors]
            loss = context.in_torch(*inputs)[0]
            return None, None, None, *torch.autograd.grad(loss, inputs, outer, create_graph=True)
        each = outer.item() / max(1, len(context.slopes[0]))
        return None, None, None, *(torch.from_numpy(slope * each) for slope in context.slopes)


@jit
def _terms_and_slopes(
    logits: np.ndarray,  # [N, logits], as is `mask`
    value: np.ndarray,
    mask: np.ndarray,
    choices: np.ndarray,  # [N, branches]
    old_log_prob: np.ndarray,
    advantage: np.ndarray,
    target: np.ndarray,
    branches: np.ndarray,
    clip: float,
    value_weight: float,
    entropy_weight: float,
    value_scale: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means of the five terms, and the summed loss's derivatives by `logits` and `value`."""
    by_logit, by_value = np.empty_like(logits), np.empty_like(value)
    tables, lanes = (
        np.empty((2, mask.shape[1], LANES), np.float32),
        np.zeros((2, LANES), np.float32),
    )
    probs, logs, pull, entropy = tables[0], tables[1], lanes[0], lanes[1]
    starts, spreading = np.cumsum(branches) - branches, np.float32(entropy_weight)
    policy_loss = value_loss = entropies = kl = clipped = 0.0
    for first in range(0, len(mask), LANES):
        rows, count = slice(first, first + LANES), min(LANES, len(mask) - first)
        for start, size in zip(starts, branches):  # noqa: B905 (numba has no `strict`)
            own = slice(start, start + size)
            softmax(logits[rows], mask[rows], start, probs[own], logs[own])

        for lane, row in enumerate(range(first, first + count)):
            log_ratio = -old_log_prob[row]
            for branch in range(len(branches)):
                # Compiled code checks no index, and a user's `act` may have recorded any choice.
                choice = choices[row, branch]
                known = 0 <= choice < branches[branch]
                log_ratio += logs[starts[branch] + choice, lane] if known else np.float32(np.nan)
            ratio, gain = np.exp(np.float64(log_ratio)), advantage[row]  # the KL needs the digits
            held = ((gain > 0) & (ratio > 1 + clip)) | ((gain < 0) & (ratio < 1 - clip))
            policy_loss -= gain * (min(max(ratio, 1 - clip), 1 + clip) if held else ratio)
            kl += (ratio - 1.0) - log_ratio
            clipped += abs(ratio - 1) > clip
            pull[lane] = 0.0 if held else gain * ratio
            error = (value[row] - target[row]) / value_scale
            value_loss += 0.5 * error * error
            by_value[row] = value_weight * error / value_scale

        for branch in range(len(branches)):
            columns = range(np.uint64(starts[branch]), np.uint64(starts[branch] + branches[branch]))
            entropy.fill(0)
            for at in columns:
                for lane in range(count):
                    entropy[lane] -= probs[at, lane] * logs[at, lane]
            for at in columns:
                for lane in range(count):
                    probs[at, lane] *= spreading * (logs[at, lane] + entropy[lane]) + pull[lane]
                for lane in range(count):
                    by_logit[np.uint64(first + lane), at] = probs[at, lane]
            for lane in range(count):
                entropies += entropy[lane]
                choice = choices[first + lane, branch]
                if (choice >= 0) & (choice < branches[branch]):
                    by_logit[first + lane, starts[branch] + choice] -= pull[lane]
    sums = np.array([policy_loss, value_loss, entropies, kl, clipped])
    return sums / len(mask), by_logit, by_value
