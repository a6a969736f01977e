"""Magnetic mirror descent (Sokota et al., 2023), for self-play in games like poker.

Plain self-play circles around a mixed equilibrium, or falls into a pure strategy that can be
exploited. A pull toward a fixed policy, the magnet, ends the circling near that policy. As the
magnet slowly follows, the place of rest moves to the equilibrium itself.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from forge.algorithms.base import refuse_box_actions
from forge.algorithms.ppo import PPO
from forge.config import setting
from forge.experience.batch import Batch
from forge.models.distribution import branch_log_probs
from forge.models.model import Model
from forge.models.policy import Outputs, Spec
from forge.models.slow_copy import follow, slow_copy


class MMD(PPO):
    """Magnetic mirror descent: PPO plus the KL divergence from a slowly moving copy of the policy.

    The last policy is only as near the equilibrium as its steps are small, so anneal over the whole
    run. OpenSpiel's zero-sum games with hidden information take it by default, with settings of
    their own. To change those, give `--algorithm mmd` too.
    """

    magnet_weight: float = setting(float, 0.5, "weight of the pull toward the magnet", low=0)
    magnet_rate: float = setting(
        float, 0.005, "share of the way that the magnet moves after each step", low=0, high=1
    )
    defaults = {"epochs": 1, "lr": 3e-3}

    def check(self, specs: Sequence[Spec]) -> None:
        refuse_box_actions(self.name, specs, "ppo")

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        return {"magnet": slow_copy(policy)}

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        actions = self.models[batch.population].spec.actions
        with torch.no_grad():
            magnet = batch.outputs_of("magnet")
        ours, theirs = (
            torch.cat(branch_log_probs(actions, one.params, batch.mask))
            for one in (outputs, magnet)
        )
        divergence = (ours.exp() * (ours - theirs)).sum(0).mean()
        self.log("magnet_kl", divergence, batch.population)
        return super().loss(batch, outputs) + self.magnet_weight * divergence

    def after_step(self, model: Model) -> None:
        follow(model.heads["magnet"], self.magnet_rate)
