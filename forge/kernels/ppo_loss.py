"""PPO's loss for discrete actions in one pass, which spares some sixty small torch operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.kernels.jit import jit

_MASKED = np.float32(-1e30)
_LOWEST = np.float32(-80)  # exp is slow where it underflows


def ppo_loss(
    params: Tensor,
    value: Tensor,
    batch: Any,
    branches: np.ndarray,
    weights: tuple[Any, ...],
    in_torch: Callable[[Tensor, Tensor], Any],
) -> tuple[Tensor, list[float]]:
    """What `in_torch(params, value)` gives: the mean loss, and the means of its terms.

    `weights` are the clip range, the value's weight, the entropy's, and the value's scale.
    """
    weights = tuple(map(float, weights))
    given = (batch.mask, batch.choices, batch.log_prob, batch.advantage, batch.target)
    arrays = (np.ascontiguousarray(tensor.numpy(force=True)) for tensor in (params, value, *given))
    arguments: Any = *arrays, branches, *weights
    terms, *slopes = _terms_and_slopes(*arguments)
    loss = terms[0] + weights[1] * terms[1] - weights[2] * terms[2]
    return _WithSlopes.apply(loss, slopes, in_torch, params, value), terms.tolist()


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
        slopes = (torch.from_numpy(slope * outer.numpy()) for slope in context.slopes)
        return None, None, None, *slopes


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
    """The means of the five terms, and the loss's derivatives by `logits` and by `value`."""
    rows, width = mask.shape
    by_logit, by_value = np.zeros_like(logits), np.empty_like(value)
    probs, logs = np.empty(width, np.float32), np.empty(width, np.float32)
    spreading, value_pull = np.float32(entropy_weight / rows), value_weight / rows / value_scale
    policy_loss = value_loss = entropies = kl = clipped = 0.0
    for row in range(rows):
        # Unsigned indices spare a test for negative ones at every use.
        log_ratio, stop = -old_log_prob[row], np.uint64(0)
        for branch in range(len(branches)):
            start, stop = stop, stop + np.uint64(branches[branch])
            top, total, entropy = _MASKED, np.float32(0), np.float32(0)
            for at in range(start, stop):
                logs[at] = logits[row, at] if mask[row, at] else _MASKED
                top = logs[at] if logs[at] > top else top
            for at in range(start, stop):
                gap = logs[at] - top
                probs[at] = np.exp(max(gap, _LOWEST)) * (gap > _LOWEST)
                total += probs[at]
            log_total, share = np.log(total), np.float32(1) / total
            for at in range(start, stop):
                logs[at] = logs[at] - top - log_total
                probs[at] *= share
                entropy -= probs[at] * logs[at]
            for at in range(start, stop):
                by_logit[row, at] = spreading * probs[at] * (logs[at] + entropy)
            # Compiled code checks no index, and a user's `act` may have recorded any choice.
            choice = choices[row, branch]
            known = 0 <= choice < branches[branch]
            log_ratio += logs[start + np.uint64(choice)] if known else np.float32(np.nan)
            entropies += float(entropy)

        ratio, gain = np.exp(np.float64(log_ratio)), advantage[row]  # the KL needs the digits
        held = ((gain > 0) & (ratio > 1 + clip)) | ((gain < 0) & (ratio < 1 - clip))
        policy_loss -= gain * (min(max(ratio, 1 - clip), 1 + clip) if held else ratio)
        kl += (ratio - 1.0) - log_ratio
        clipped += abs(ratio - 1) > clip
        pull, stop = np.float32(0.0 if held else gain * ratio / rows), np.uint64(0)
        for branch in range(len(branches)):
            start, stop = stop, stop + np.uint64(branches[branch])
            chosen = start + np.uint64(choices[row, branch])
            for at in range(start, stop):
                by_logit[row, at] += pull * (probs[at] - np.float32(at == chosen))

        error = (value[row] - target[row]) / value_scale
        value_loss += 0.5 * error * error
        by_value[row] = value_pull * error
    return np.array([policy_loss, value_loss, entropies, kl, clipped]) / rows, by_logit, by_value
