"""Independent Q-learning (Tan, 1993): each agent is a double DQN (van Hasselt et al., 2016)."""

from torch import nn

from forge.algorithms.off_policy import OffPolicy
from forge.algorithms.q_learning import QLearning
from forge.experience.batch import Joint
from forge.models.model import Model
from forge.models.policy import Spec
from forge.models.slow_copy import follow, slow_copy


class IQL(QLearning, OffPolicy):
    """Independent double DQN, with a replay buffer and a target network."""

    defaults = {
        "horizon": 16,
        "epochs": 1,
        "minibatches": 8,
        "lr": 3e-3,
        "anneal_steps": 200_000,
        "gae_lambda": 0.7,
        "max_grad_norm": 10,
    }

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        return {"target": slow_copy(policy)}

    def set_targets(self, joint: Joint) -> None:
        self.fill_q_targets(joint, "target")

    def after_step(self, model: Model) -> None:
        follow(model.heads["target"], self.target_rate)
