"""Soft actor-critic (Haarnoja et al., 2018). With a centralised critic it is MASAC."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forge.algorithms.base import refuse_open_bounds
from forge.algorithms.off_policy import OffPolicy
from forge.config import Config, setting
from forge.errors import UsageError
from forge.experience.batch import Batch, Joint
from forge.models.distribution import LOG_STD_RANGE, sample
from forge.models.model import Model
from forge.models.policy import Outputs, Spec
from forge.models.slow_copy import follow, slow_copy


class SAC(OffPolicy):
    """Soft actor-critic, with a Gaussian policy squashed by tanh and with twin critics.

    The temperature starts at `entropy`, in units of the value scale, and is then steered toward
    `target_entropy`.
    """

    action_rule = "squashed"
    target_entropy: float = setting(float, -1.0, "entropy per dimension that sac steers toward")
    replay_ratio = 16.0
    target_rate = 0.1
    defaults = {
        "horizon": 16,
        "epochs": 1,
        "minibatches": 16,
        "lr": 1e-2,
        "anneal_steps": 50_000,
        "gae_lambda": 0.4,
        "entropy": 0.5,
        "final_entropy_share": 1.0,  # its temperature is learned
        "scale_returns": False,  # an action's effect is tiny beside a return, and would drown
        "max_grad_norm": 10,
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.learns_by = None if config.critic == "local" else "side"

    def check(self, specs: Sequence[Spec]) -> None:
        for spec in specs:
            if spec.actions.logits:
                raise UsageError(
                    f"algorithm={self.name} needs Box actions only, and "
                    f"'{spec.population}' has {spec.action_space}. Use iql or ppo."
                )
        refuse_open_bounds(self.name, specs)

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        if getattr(policy, "state_size", 0):
            raise UsageError(f"{self.name} takes no recurrent policy. Use ppo or mappo.")
        actions = spec.action_size + (spec.others_size if self.learns_by else 0)
        critics = _TwinCritics(spec.input_size + spec.critic_size + actions, self.config.hidden)
        temperature = nn.ParameterDict({"log": torch.zeros(())})
        return {"critics": critics, "targets": slow_copy(critics), "temperature": temperature}

    def squash(self, draws: Tensor) -> Tensor:
        return draws.tanh()

    def choose(
        self, spec: Spec, params: np.ndarray, mask: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        choices, draws, log_prob = sample(spec.actions, params, mask, noise)
        return choices, np.tanh(draws), np.zeros_like(log_prob)

    def set_targets(self, joint: Joint) -> None:
        taken, soft = {}, {}
        for population in joint.populations:
            batch, scale = joint.batch(population), self.models[population].value_scale
            q, soft_q, _ = self._values("targets", batch, joint.outputs(population))
            taken[population], soft[population] = scale * q.amin(0), scale * soft_q
        self.fill_targets(joint, taken, soft)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The sum of four losses, each of which moves its own weights."""
        population, model = batch.population, self.models[batch.population]
        q, soft, log_prob = self._values("critics", batch, outputs)
        critic_loss = (q - batch.target / model.value_scale).square().mean()
        actor_loss = -soft.mean()

        entropy = -log_prob.mean().item()
        surplus = entropy - self.target_entropy * model.spec.action_size
        temperature_loss = model.heads.get_parameter("temperature.log") * surplus
        # Learning does not need the policy's value, but a loaded agent and the viewer show it.
        value_loss = nn.functional.huber_loss(outputs.value / model.value_scale, soft.detach())

        self.log("q", q.detach().mean() * model.value_scale, population)
        self.log("value_loss", critic_loss, population)
        self.log("entropy", entropy, population)
        self.log("temperature", self._temperature(population) * model.value_scale, population)
        return critic_loss + actor_loss + temperature_loss + value_loss

    def after_step(self, model: Model) -> None:
        follow(model.heads["targets"], self.target_rate)

    def _values(self, head: str, batch: Batch, outputs: Outputs) -> tuple[Tensor, Tensor, Tensor]:
        """The twins' Q [2, N] of the actions taken, in value scales, and the soft value [N] and
        log-probability [N] of new actions."""
        population, model = batch.population, self.models[batch.population]
        seen = model.critic_inputs(batch.obs)
        actions, log_prob = self._draw(model, outputs.params)
        played, drawn = [seen, batch.draws], [seen, actions]
        if self.learns_by:
            joint = batch.joint
            others = joint.once("others", lambda: self._others(joint, population, actions))
            played, drawn = [*played, others[0][population]], [*drawn, others[1][population]]
        soft = model.heads[head](torch.cat(drawn, 1), learns=False).amin(0)
        soft = soft - self._temperature(population) * log_prob
        return model.heads[head](torch.cat(played, 1), learns=True), soft, log_prob

    def _others(self, joint: Joint, population: int, actions: Tensor) -> list[dict[int, Tensor]]:
        """`Joint.others` of the actions taken, and of new ones, of which some are `actions`."""
        drawn = {
            p: actions
            if p == population
            else self._draw(self.models[p], joint.outputs(p).params)[0]
            for p in joint.populations
        }
        played = {p: joint.batch(p).draws for p in drawn}
        return [joint.others(played), joint.others({p: one.detach() for p, one in drawn.items()})]

    def _temperature(self, population: int) -> float:
        learned = self.models[population].heads.get_parameter("temperature.log").item()
        return self.entropy[population] * math.exp(learned)

    def _draw(self, model: Model, params: Tensor) -> tuple[Tensor, Tensor]:
        """Actions [N, dimensions] in -1..1 and their log-probability [N], with gradients."""
        mean, log_std = params.chunk(2, 1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        normal = model.tensor(self.generator.standard_normal(mean.shape, np.float32))
        raw = mean + normal * log_std.exp()
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # of tanh
        log_density = -0.5 * (normal.square() + math.log(math.tau)) - log_std
        return raw.tanh(), (log_density - log_slope).sum(1)


class MASAC(SAC):
    """SAC whose critics see the state and the side's actions, as MADDPG's do."""

    learns_by = "side"
    defaults = SAC.defaults | {"critic": "auto", "agent_index": True}


class _TwinCritics(nn.Module):
    """Two networks of two hidden layers, as one batched product per layer."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in (inputs, hidden), (hidden, hidden), (hidden, 1):
            self.weights.append(torch.empty(2, before, after).uniform_(-1, 1) / before**0.5)
            self.biases.append(torch.empty(2, 1, after).uniform_(-1, 1) / before**0.5)

    def forward(self, inputs: Tensor, learns: bool) -> Tensor:
        """inputs [N, size] -> [2, N]. Unless it `learns`, gradients reach the inputs only."""
        values = inputs.expand(2, -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if not learns:
                weight, bias = weight.detach(), bias.detach()
            values = torch.baddbmm(bias, values.relu() if layer else values, weight)
        return values[:, :, 0]
