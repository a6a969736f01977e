"""An algorithm to copy: soft Q-learning (Haarnoja et al., 2017) with a target network.

python -m forge.train --env gym:CartPole-v1 --algorithm projekt/soft_q.py:SoftQ --temperature 2
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from forge import Algorithm, Batch, Outputs, Spec, UsageError
from forge.models.slow_copy import follow, slow_copy


class SoftQ(Algorithm):
    """Q is the value plus `temperature` x the log-probability, so the usual sampling explores."""

    temperature: float = 1.0  # an annotated attribute is a setting, and so a flag
    follow: float = 0.05
    defaults = {"horizon": 16, "epochs": 2, "lr": 2e-3}

    def check(self, specs: Sequence[Spec]) -> None:
        if any(spec.actions.dimensions for spec in specs):
            raise UsageError("SoftQ needs discrete actions.")

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        return {"target": slow_copy(policy)}

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        model = self.models[batch.population]
        with torch.no_grad():
            later = model(batch.next_obs, batch.next_state, head="target").value
            wanted = batch.reward + self.config.gamma * later * ~batch.terminated
        log_prob, _ = self.log_prob_and_entropy(batch, outputs)
        q = outputs.value + self.temperature * log_prob
        self.log("q", q.mean(), batch.population)
        return nn.functional.mse_loss(q, wanted)

    def after_step(self, model: Any) -> None:
        follow(model.heads["target"], self.follow)
