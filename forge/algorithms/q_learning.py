"""The base of Q-learners: epsilon-greedy play, and regression on targets that a subclass sets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forge.algorithms.base import Algorithm, certainties, refuse_box_actions
from forge.config import setting
from forge.experience.batch import Batch, Joint
from forge.models.distribution import sample
from forge.models.model import Model
from forge.models.policy import Outputs, Spec

_LOGIT = 0.1
"""One unit of a logit, in value scales. Actions differ by far less than states do, and in a larger
unit the optimiser's noise would hide which is best."""
_MASKED = "@masked"
"""A key that `state` gains once an action has been illegal."""


class QLearning(Algorithm):
    """The base of Q-learners, with epsilon-greedy play and a regression loss.

    Any policy serves as a duelling network (Wang et al., 2016). Its value is the best Q, and the
    gaps between its logits say how much worse the other choices are. The branches of a
    MultiDiscrete action add up.

    A mask may tell more than the observation. So once an action has been illegal, Q is the value
    plus the action's logit, and the target takes the best Q under the next mask. The value is then
    fitted to the mean of that best Q, and stands in after a truncation, where no mask is known.

    Evaluation, loaded agents and frozen opponents play without `epsilon`. They keep `softness`,
    unless they are asked to be deterministic.
    """

    action_rule = "epsilon-greedy"
    levels_logits = False
    """Whether, under masks, the logits move to meet the value, and not the value to meet them."""
    epsilon: float = setting(float, 0.05, "share of random actions in the end", low=0, high=1)
    explore_steps: int = setting(int, 10_000, "agent-steps in which that share falls from 1", low=1)
    softness: float = setting(
        float, 0.0, "temperature of a softmax over Q, in value scales; 0 takes the best", low=0
    )
    correct_traces: bool = setting(
        bool, True, "keep exploration out of the targets; without that, rare rewards spread faster"
    )

    def check(self, specs: Sequence[Spec]) -> None:
        refuse_box_actions(self.name, specs, "sac or ppo")

    def choose(
        self, spec: Spec, params: np.ndarray, mask: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Epsilon-greedy for each branch in training, and greedy outside it. log_prob is zero."""
        left = max(0, 1 - self.agent_steps / self.explore_steps)
        share = self.epsilon + (1 - self.epsilon) * left if self.training else 0
        # On either side of `share` the noise is uniform still, so it can pick the choice as well.
        rest = None
        if self.softness and noise is not None:
            params, rest = params * (_LOGIT / self.softness), (noise - share) / max(1 - share, 1e-9)
        choices, draws, log_prob = sample(spec.actions, params, mask, rest)
        if share and noise is not None:
            random, _, _ = sample(spec.actions, np.zeros_like(params), mask, noise / share)
            choices = np.where(noise[:, : choices.shape[1]] < share, random, choices)
        return choices, draws, np.zeros_like(log_prob)

    def probabilities(self, spec: Spec, params: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if self.softness:
            return super().probabilities(spec, params * (_LOGIT / self.softness), mask)
        return certainties(spec, params, mask)

    def fill_q_targets(self, joint: Joint, head: str | None = None) -> None:
        """Set the targets from a copy of the policy among the heads, or else from the policy."""
        values = {p: self.target_values(joint, p, head) for p in joint.populations}
        taken, best = ({p: pair[part] for p, pair in values.items()} for part in (0, 1))
        self.fill_targets(joint, taken if self.correct_traces else best, best)

    def target_values(
        self, joint: Joint, population: int, head: str | None
    ) -> tuple[Tensor, Tensor]:
        """That head's Q [N] of each action taken, and of the policy's best one."""
        model, batch = self.models[population], joint.batch(population)
        rollout, rows = joint.rollout(population), joint.rows(population)
        outputs, mask = joint.outputs(population), rollout["mask"][rows]
        if not mask.all():
            self.state[_MASKED] = True
        params = outputs.params.contiguous().cpu().numpy()
        greedy, _, _ = sample(model.spec.actions, params, mask, None)
        target = outputs if head is None else batch.outputs_of(head)
        best = self._q(model, target, batch.mask, model.tensor(greedy))
        if _MASKED in self.state:  # the mask after a truncation is not known
            best = target.value.where(model.tensor(~rollout["closed"][rows] & mask.all(1)), best)
        return self._q(model, target, batch.mask, batch.choices), best

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        model = self.models[batch.population]
        q = self._q(model, outputs, batch.mask, batch.choices)
        if self.has_mixer:
            q = self._side_q(batch.joint, batch.population, q)
        loss = nn.functional.mse_loss(q, batch.target) / model.value_scale**2
        self.log("q", q.detach().mean(), batch.population)
        self.log("value_loss", loss, batch.population)
        if _MASKED not in self.state:
            return loss
        # The value must near the best Q, so that it can stand in where the mask is not known.
        gap = _LOGIT * best_logits(model, outputs, batch.mask)
        if self.levels_logits:
            level = _LOGIT * outputs.params.mean(1)
            return loss + nn.functional.mse_loss(level, (level - gap).detach())
        value = outputs.value / model.value_scale
        return loss + nn.functional.mse_loss(value, (value + gap).detach())

    def _q(self, model: Model, outputs: Outputs, mask: Tensor, choices: Tensor) -> Tensor:
        """Q [N] of `choices`. With masks, the best Q depends on the legal actions as well."""
        q = q_values(model, outputs, mask, choices)
        if _MASKED not in self.state:
            return q
        return q + _LOGIT * model.value_scale * best_logits(model, outputs, mask)

    def _side_q(self, joint: Joint, population: int, own: Tensor) -> Tensor:
        """The mixed Q [N] of the sides of one population's rows, whose `own` Q is [N]."""

        def q_of(other: int) -> Tensor:
            batch = joint.batch(other)
            return self._q(self.models[other], joint.outputs(other), batch.mask, batch.choices)

        def mixed() -> Tensor:
            values = {p: own if p == population else q_of(p) for p in joint.populations}
            return self.mix_values(joint, values)

        # A subclass may call `loss` again with other outputs, so only several populations share it.
        q = joint.once("q", mixed) if len(joint.populations) > 1 else mixed()
        return q[joint.tick(population)]


def q_values(model: Model, outputs: Outputs, mask: Tensor, choices: Tensor) -> Tensor:
    """Q [N] of `choices` [N, branches]: the value, less each logit's gap to the best legal one.

    So the likeliest action is the greedy one, and an illegal action never enters a target.
    """
    q = outputs.value
    for index, logits in enumerate(_legal_logits(model, outputs, mask)):
        gap = logits.max(1).values - logits.gather(1, choices[:, index, None])[:, 0]
        q = q - _LOGIT * model.value_scale * gap
    return q


def best_logits(model: Model, outputs: Outputs, mask: Tensor) -> Tensor:
    """The sum [N] of each branch's highest legal logit."""
    return torch.stack([one.max(1).values for one in _legal_logits(model, outputs, mask)]).sum(0)


def _legal_logits(model: Model, outputs: Outputs, mask: Tensor) -> tuple[Tensor, ...]:
    return outputs.params.masked_fill(~mask, -1e30).split(model.spec.actions.branches.tolist(), 1)
