r"""A reward hook to copy: random network distillation (Burda et al., 2018), on a sparse task.

python -m forge.train --env projekt/curiosity.py:Lock --algorithm projekt/curiosity.py:CuriousPPO \
    --horizon 32 --lr 3e-3 --minibatches 2 --steps 24k
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from forge import Algorithm, Batch, Outputs, Spec
from forge.algorithms import PPO


class Curiosity(Algorithm):
    """Pays for reaching observations on which a student cannot yet imitate a random teacher."""

    curiosity: float = 0.1  # an annotated attribute is a setting, and so a flag

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        student, teacher = (
            nn.Sequential(nn.Linear(spec.input_size, 64), nn.ReLU(), nn.Linear(64, 16))
            for _ in range(2)
        )
        own = {"student": student, "teacher": teacher.requires_grad_(False)}
        return super().heads(spec, policy) | own

    def rewards(self, batch: Batch) -> Tensor:
        return super().rewards(batch) + self.curiosity * self.surprise(batch)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        surprise = self.surprise(batch).mean()
        self.log("surprise", surprise, batch.population)
        return super().loss(batch, outputs) + surprise

    def surprise(self, batch: Batch) -> Tensor:
        """The student's error [N] on what each action led to."""
        model = self.models[batch.population]
        obs = {key: model.standardised(key, seen) for key, seen in batch.next_obs.items()}
        seen = model.spec.flatten(obs)
        return (model.heads["student"](seen) - model.heads["teacher"](seen)).square().sum(1)


class CuriousPPO(Curiosity, PPO):
    """Any other algorithm that learns from rewards can stand in PPO's place."""


class Lock(gymnasium.Env):
    """It opens, and pays 1, after `length` right digits in a row. A wrong one starts it over.

    An episode has just `length` steps, so random play opens one lock in 3 ** length.
    """

    def __init__(self, length: int = 16) -> None:
        self.observation_space, self.action_space = spaces.Discrete(length + 1), spaces.Discrete(3)
        self.code = np.random.default_rng(0).integers(3, size=length)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.right = self.tried = 0
        return self.right, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.right = self.right + 1 if action == self.code[self.right] else 0
        self.tried += 1
        is_open = self.right == len(self.code)
        return self.right, float(is_open), False, self.tried == len(self.code), {}
