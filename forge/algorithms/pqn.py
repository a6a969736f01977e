"""Parallelised Q-network (Gallici et al., 2025): Q-learning without replay or a target network."""

from collections.abc import Mapping

import torch
from torch import nn

from forge.algorithms.q_learning import QLearning
from forge.config import Config, setting
from forge.experience.rollout import Rollout
from forge.models import GeneralPolicy
from forge.models.policy import Spec


class NormalisedPolicy(GeneralPolicy):
    """The default policy with layer normalisation and ReLU, which keep bootstrapping stable."""

    def __init__(
        self, spec: Spec, hidden: int = 64, recurrent: bool = False, encode_entities: bool = False
    ) -> None:
        super().__init__(spec, hidden, recurrent, encode_entities)
        self.actor, self.critic = _normalised(self.actor, hidden), _normalised(self.critic, hidden)


class PQN(QLearning):
    """The parallelised Q-network, which learns from each rollout once, without a replay buffer.

    Its targets are Peng's Q(lambda), from the policy itself. With `sum_q` it is the paper's
    PQN-VDN. Unlike the paper's, its network is a duelling one, and has no normalisation inside an
    encoder of images or entities.
    """

    sum_q: bool = setting(bool, True, "fit the sum of a side's Q to the side's return, as vdn does")
    policy_class = NormalisedPolicy
    correct_traces = False
    explore_steps = 200_000
    defaults = {
        "agent_index": True,
        "epochs": 2,
        "minibatches": 8,
        "lr": 3e-3,
        "gae_lambda": 0.7,
        "max_grad_norm": 10,
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.learns_by, self.has_mixer = "side" if self.sum_q else None, self.sum_q

    @torch.no_grad()
    def keep_all(self, rollouts: Mapping[int, Rollout], lagged: bool) -> dict[int, Rollout]:
        kept = super().keep_all(rollouts, lagged)
        for coalition in self.coalitions:
            if (joint := self.joint_of({p: kept[p] for p in coalition})).populations:
                self.fill_q_targets(joint)
        return kept


def _normalised(network: nn.Sequential, hidden: int) -> nn.Sequential:
    first, second, last = (layer for layer in network if isinstance(layer, nn.Linear))
    body = first, nn.LayerNorm(hidden), nn.ReLU(), second, nn.LayerNorm(hidden), nn.ReLU()
    return nn.Sequential(*body, last)
