"""Multi-agent deep deterministic policy gradient (Lowe et al., 2017)."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forge.algorithms.base import certainties, refuse_open_bounds
from forge.algorithms.off_policy import OffPolicy
from forge.algorithms.rounds import Round
from forge.config import setting
from forge.experience.batch import Batch, Joint
from forge.models.model import Model
from forge.models.policy import Outputs, Spec
from forge.models.slow_copy import follow, slow_copy

_CRITICS, _ACTORS = ("default",), ("actor",)
_PULL_TO_ZERO = 1e-3
"""On the squared outputs, as in the authors' code. A saturated tanh or softmax has no gradient."""


class MADDPG(OffPolicy):
    """Multi-agent DDPG: each agent has a policy, and a critic of the state and of all actions.

    A policy climbs its critic, with the others' actions as they were played. Discrete actions get
    their gradient through a straight-through Gumbel-softmax. Evaluation plays without noise.
    """

    learns_by = "world"
    action_rule = "deterministic"
    action_noise: float = setting(
        float, 0.2, "deviation of the noise on Box actions in training, which span -1..1", above=0
    )
    actor_lr: float = setting(float, 1.0, "the policies' learning rate, as a factor of lr", low=0)
    replay_ratio = 4.0
    target_rate = 0.3
    defaults = {"mapping": "agent", "critic": "auto", "agent_index": True, "max_grad_norm": 10}
    defaults |= {"horizon": 16, "epochs": 1, "minibatches": 8, "lr": 3e-3, "gae_lambda": 0.4}

    def check(self, specs: Sequence[Spec]) -> None:
        refuse_open_bounds(self.name, specs)

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        inputs = spec.input_size + spec.critic_size + spec.action_size + spec.others_size
        width = max(64, self.config.hidden)
        body = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        critic = nn.Sequential(*body, nn.Linear(width, 1), nn.Flatten(0))
        return {"critic": critic, "target_critic": slow_copy(critic), "target": slow_copy(policy)}

    def parameter_groups(self, model: Model) -> dict[str, tuple[Iterable[Tensor], float]]:
        return {"actor": (model.policy.parameters(), self.actor_lr)}

    def plan_rounds(self) -> Iterator[Round]:
        """On each minibatch the critics step, and then the policies."""
        for round in super().plan_rounds():
            yield Round(round.epoch, round.minibatch, groups=_CRITICS)
            yield Round(round.epoch, round.minibatch, groups=_ACTORS)

    def choose(
        self, spec: Spec, params: np.ndarray, mask: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In training, a softmax over the logits and noise on tanh of the means. Else the best."""
        logits, means, _ = np.split(params, [spec.actions.logits, spec.action_size], 1)
        spread = np.full_like(means, math.log(self.action_noise))
        params = np.hstack([logits, np.tanh(means), spread])
        choices, draws, _ = super().choose(spec, params, mask, noise if self.training else None)
        return choices, draws.clip(-1, 1), np.zeros(len(params), np.float32)

    def squash(self, draws: Tensor) -> Tensor:
        return draws.tanh()

    def probabilities(self, spec: Spec, params: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return certainties(spec, params, mask)

    def set_targets(self, joint: Joint) -> None:
        batches = {population: joint.batch(population) for population in joint.populations}
        played = {p: batch.actions for p, batch in batches.items()}
        chosen = {
            p: self._actions(batch, batch.outputs_of("target")) for p, batch in batches.items()
        }
        values = []
        for actions in played, chosen:
            others = joint.others(actions)
            q = {p: self._q("target_critic", batches[p], actions[p], others[p]) for p in batches}
            values.append({p: one * self.models[p].value_scale for p, one in q.items()})
        self.fill_targets(joint, *values)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        population, joint, model = batch.population, batch.joint, self.models[batch.population]
        everybody = {p: joint.batch(p).actions for p in joint.populations}
        others = joint.once("others", lambda: joint.others(everybody))[population]
        if self.round.groups == _CRITICS:
            q = self._q("critic", batch, batch.actions, others)
            loss = nn.functional.mse_loss(q, batch.target / model.value_scale)
            self.log("q", q.detach().mean() * model.value_scale, population)
            self.log("value_loss", loss, population)
            return loss
        q = self._q("critic", batch, self._actions(batch, outputs), others)
        pull = _PULL_TO_ZERO * outputs.params[:, : model.spec.action_size].square().mean()
        # Learning does not need the policy's value, but a loaded agent and the viewer show it.
        shown = nn.functional.huber_loss(outputs.value / model.value_scale, q.detach())
        return pull + shown - q.mean()

    def after_step(self, model: Model) -> None:
        target = "target" if self.round.groups == _ACTORS else "target_critic"
        follow(model.heads[target], self.target_rate)

    def _q(self, head: str, batch: Batch, own: Tensor, others: Tensor) -> Tensor:
        """Q [N], in value scales, of the agents' `own` actions beside the `others`'."""
        model = self.models[batch.population]
        return model.heads[head](torch.cat([model.critic_inputs(batch.obs), own, others], 1))

    def _actions(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The policy's actions [N, action_size], as `Batch.actions` has them, with gradients."""
        model = self.models[batch.population]
        layout, uniform = model.spec.actions, self.generator.random(batch.mask.shape, np.float32)
        gumbel = -(-model.tensor(uniform).clamp(min=1e-20).log()).log()
        logits = (outputs.params[:, : layout.logits] + gumbel).masked_fill(~batch.mask, -1e30)
        parts = []
        for branch in logits.split(layout.branches.tolist(), 1) if layout.logits else ():
            soft, best = branch.softmax(1), branch.argmax(1, keepdim=True)
            parts.append(torch.zeros_like(soft).scatter(1, best, 1.0) + soft - soft.detach())
        return torch.cat(
            [*parts, outputs.params[:, layout.logits : model.spec.action_size].tanh()], 1
        )
