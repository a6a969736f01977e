"""Proximal policy optimisation (Schulman et al., 2017), with GAE along each life."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from forge.algorithms.base import Algorithm
from forge.config import setting
from forge.experience.batch import Batch, FastLoss
from forge.experience.rollout import Rollout
from forge.kernels.guard import can_compile
from forge.kernels.ppo_loss import PLAYED, ppo_loss, ppo_slopes
from forge.models.distribution import log_prob_and_entropy
from forge.models.policy import Outputs
from forge.spaces import ActionLayout, Table

TERMS = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction")


class PPO(Algorithm):
    """Proximal policy optimisation with GAE, in `epochs` x `minibatches` steps for each rollout.

    Lives that outlast a rollout are bootstrapped. The defaults of `Config` are tuned for it.
    """

    clip: float = setting(float, 0.2, "how far the probability ratio may move from 1", above=0)
    runs_on_device = True  # where no rollout lags, `keep` is the base's
    loss_is_capturable = True

    def keep(self, rollout: Rollout, lagged: bool) -> Rollout:
        """V-trace (Espeholt et al., 2018) corrects a lagged rollout for the current weights."""
        if not lagged:
            return super().keep(rollout, lagged)
        weight = np.ones(rollout.size, np.float32)
        joint = self.joint_of(dict.fromkeys(self.entropy, rollout))
        for population in joint.populations:
            batch, rows = joint.batch(population), joint.rows(population)
            with torch.no_grad():
                outputs = joint.outputs(population)
            log_prob, _ = self.log_prob_and_entropy(batch, outputs)
            weight[rows] = (log_prob - batch.log_prob).clamp(max=0).exp().cpu().numpy()
            rollout["value"][rows] = outputs.value.cpu().numpy()
            rollout["log_prob"][rows] = log_prob.cpu().numpy()
        self.estimate_advantages(rollout, weight)
        return rollout

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        population = batch.population
        actions, weights = self.models[population].spec.actions, _weights(self, population)
        loss, terms = clipped_loss(actions, weights, batch, outputs.params, outputs.value)
        _log_terms(self, terms, population)
        return loss

    def fast_loss(self, population: int) -> FastLoss | None:
        """Only for discrete actions."""
        actions, weights = self.models[population].spec.actions, _weights(self, population)

        def slopes(played: Table, params: np.ndarray, value: np.ndarray) -> Sequence[np.ndarray]:
            columns = [played[name] for name in PLAYED]
            loss, terms, found = ppo_slopes(params, value, columns, actions.branches, weights)
            _log_terms(self, terms, population)
            return found if math.isfinite(loss) else [np.nan * one for one in found]

        return None if actions.dimensions else slopes


class LossWeights(NamedTuple):
    clip: float
    value: float
    entropy: float | Tensor
    value_scale: float | Tensor
    """The unit in which the value's error counts."""


def _weights(ppo: PPO, population: int) -> LossWeights:
    unit = ppo.models[population].value_unit
    return LossWeights(ppo.clip, ppo.config.value_weight, ppo.entropy[population], unit)


def _log_terms(ppo: PPO, terms: Sequence[Any], population: int) -> None:
    for name, term in zip(TERMS, terms, strict=True):
        ppo.log(name, term, population)


def clipped_loss(
    actions: ActionLayout, weights: LossWeights, batch: Batch, params: Tensor, value: Tensor
) -> tuple[Tensor, Sequence[Any]]:
    """params [N, outputs], value [N] -> the mean loss, and the means of `TERMS`."""
    plain = functools.partial(in_torch, actions, weights, batch)
    if can_compile(params) and not actions.dimensions:
        return ppo_loss(params, value, batch, actions.branches, weights, plain)
    return plain(params, value)


def in_torch(
    actions: ActionLayout, weights: LossWeights, batch: Batch, params: Tensor, value: Tensor
) -> tuple[Tensor, Sequence[Any]]:
    acted = batch.mask, batch.choices, batch.draws
    log_prob, entropies = log_prob_and_entropy(actions, params, *acted)
    log_ratio = log_prob - batch.log_prob
    ratio, entropy = log_ratio.exp(), entropies.mean()
    policy_loss = clipped_surrogate(ratio, batch.advantage, weights.clip)
    value_loss = torch.nn.functional.mse_loss(value, batch.target) * 0.5 / weights.value_scale**2
    with torch.no_grad():
        # An unbiased, non-negative estimate of KL(old, new) from the old policy's samples.
        kl = (log_ratio.expm1() - log_ratio).mean()
        clipped = ((ratio - 1).abs() > weights.clip).float().mean()
        terms = torch.stack([policy_loss, value_loss, entropy, kl, clipped]).unbind()
    return policy_loss + weights.value * value_loss - weights.entropy * entropy, terms


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The policy loss. Where the ratio is 1, its gradient is the plain policy gradient."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
