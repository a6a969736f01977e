"""PPO's loss: in torch for every case, and compiled with its gradient for choices on the CPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.jit import jit
from forge.learn.lesson import Batch
from forge.models.distribution import log_prob_and_entropy
from forge.spaces import ActionLayout

TERMS = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction")


@dataclass(frozen=True)
class PPO:
    """One population's loss. The value's error counts in units of `value_scale`."""

    actions: ActionLayout
    clip: float
    value_weight: float
    entropy_weight: float
    value_scale: float

    def __call__(self, batch: Batch, params: Tensor, value: Tensor) -> tuple[Tensor, list[float]]:
        """params [N, outputs], value [N] -> the mean loss, and the means of `TERMS`."""
        if params.is_cpu and not self.actions.dimensions:
            return _Compiled.apply(self, batch, params, value)
        return self.in_torch(batch, params, value)

    def in_torch(self, batch: Batch, params: Tensor, value: Tensor) -> tuple[Tensor, list[float]]:
        log_prob, entropies = log_prob_and_entropy(
            self.actions, params, batch.mask, batch.choices, batch.draws
        )
        log_ratio = log_prob - batch.log_prob
        ratio, entropy = log_ratio.exp(), entropies.mean()
        policy_loss = clipped_surrogate(ratio, batch.advantage, self.clip)
        value_loss = torch.nn.functional.mse_loss(value, batch.target) * 0.5 / self.value_scale**2
        with torch.no_grad():
            # An unbiased, non-negative estimate of KL(old, new) from the old policy's samples.
            kl = (log_ratio.expm1() - log_ratio).mean()
            clipped = ((ratio - 1).abs() > self.clip).float().mean()
            terms = torch.stack([policy_loss, value_loss, entropy, kl, clipped]).tolist()
        return policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy, terms


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The policy loss. Where the ratio is 1, its gradient is the plain policy gradient."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


class _Compiled(torch.autograd.Function):
    """`PPO.in_torch` in one pass, which spares some sixty small torch operations."""

    @staticmethod
    def forward(context: Any, ppo: PPO, batch: Batch, params: Tensor, value: Tensor) -> Any:
        given = (batch.mask, batch.choices, batch.log_prob, batch.advantage, batch.target)
        arrays = (tensor.detach().contiguous().numpy() for tensor in (params, value, *given))
        weights = map(float, (ppo.clip, ppo.value_weight, ppo.entropy_weight, ppo.value_scale))
        arguments: Any = *arrays, ppo.actions.branches, *weights
        terms, *context.slopes = _terms_and_slopes(*arguments)
        context.ppo, context.batch = ppo, batch
        context.save_for_backward(params, value)
        loss = terms[0] + ppo.value_weight * terms[1] - ppo.entropy_weight * terms[2]
        return torch.tensor(loss, dtype=torch.float32), terms.tolist()

    @staticmethod
    def backward(context: Any, outer: Tensor, _: None) -> Any:  # type: ignore[override]
        if torch.is_grad_enabled():  # a user differentiates the gradient again
            inputs = [tensor.view_as(tensor).requires_grad_() for tensor in context.saved_tensors]
            loss = context.ppo.in_torch(context.batch, *inputs)[0]
            return None, None, *torch.autograd.grad(loss, inputs, outer, create_graph=True)
        return None, None, *(torch.from_numpy(slope) * outer for slope in context.slopes)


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
    """The means of `TERMS`, and the loss's derivatives by `logits` and by `value`."""
    rows, width = mask.shape
    terms, by_logit, by_value = np.zeros(5), np.zeros_like(logits), np.empty_like(value)
    probs, logs = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(rows):
        log_ratio, start = -old_log_prob[row], 0
        for branch, size in enumerate(branches):
            columns, top = range(start, start + size), np.float32(-np.inf)
            for at in columns:
                top = max(top, logits[row, at]) if mask[row, at] else top
            total = entropy = np.float32(0)
            for at in columns:
                logs[at] = logits[row, at] - top if mask[row, at] else np.float32(-1e30)
                probs[at] = np.exp(logs[at]) if mask[row, at] else np.float32(0)
                total += probs[at]
            log_total = np.log(total)
            for at in columns:
                logs[at] -= log_total
                probs[at] /= total
                entropy -= probs[at] * logs[at]
            for at in columns:
                by_logit[row, at] = entropy_weight / rows * probs[at] * (logs[at] + entropy)
            # Compiled code checks no index, and a user's `act` may have recorded any choice.
            known = 0 <= choices[row, branch] < size
            log_ratio += logs[start + choices[row, branch]] if known else np.float32(np.nan)
            terms[2] += entropy
            start += size

        ratio, gain = np.exp(np.float64(log_ratio)), advantage[row]  # the KL needs the digits
        held = (gain > 0 and ratio > 1 + clip) or (gain < 0 and ratio < 1 - clip)
        terms[0] -= gain * (min(max(ratio, 1 - clip), 1 + clip) if held else ratio)
        terms[3] += (ratio - 1.0) - log_ratio
        terms[4] += abs(ratio - 1) > clip
        pull, start = 0.0 if held else gain * ratio / rows, 0
        for branch, size in enumerate(branches):
            for at in range(start, start + size):
                by_logit[row, at] += pull * (probs[at] - (at == start + choices[row, branch]))
            start += size

        error = (value[row] - target[row]) / value_scale
        terms[1] += 0.5 * error * error
        by_value[row] = value_weight / (rows * value_scale) * error
    return terms / rows, by_logit, by_value
