"""Soft actor-critic (Haarnoja et al., 2018). With a centralised critic it is MASAC."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forge.algorithms.off_policy import OffPolicy
from forge.config import Config, setting
from forge.errors import UsageError
from forge.experience.minibatches import Batch
from forge.experience.replay_buffer import team_ticks
from forge.experience.rollout import Rollout, take
from forge.models.distribution import LOG_STD_RANGE, sample
from forge.models.model import Model
from forge.models.policy import CRITIC_KEY, Outputs, Spec, agent_indices
from forge.models.slow_copy import follow, slow_copy


class SAC(OffPolicy):
    """The policy's Gaussian goes through tanh, and twin critics give its actions' Q.

    The temperature starts at `entropy`, in units of the value scale, and is then learned.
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
        "scale_returns": False,  # an action's effect is tiny beside a return, and would drown
        "max_grad_norm": 10,
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.by_team = config.critic != "local"

    def check(self, specs: Sequence[Spec]) -> None:
        for spec in specs:
            if spec.actions.logits:
                raise UsageError(
                    f"algorithm={self.config.algorithm} needs Box actions only, and "
                    f"'{spec.population}' has {spec.action_space}. Use iql or ppo."
                )
            if any(np.abs([leaf.low, leaf.high]).max() >= 1e18 for leaf in spec.actions.leaves):
                raise UsageError(
                    f"An action of '{spec.population}' lacks a bound, and sac squashes its actions "
                    "into the Box's bounds. Give the Box the bounds that you mean, or use ppo."
                )

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        if getattr(policy, "state_size", 0):
            raise UsageError("sac does not work with a recurrent policy. Use ppo or mappo.")
        actors = 1 + max(1, spec.indices) * self.by_team
        inputs = spec.input_size + spec.critic_size + actors * spec.actions.dimensions
        critics = _TwinCritics(inputs, self.config.hidden)
        temperature = nn.ParameterDict({"log": torch.zeros(())})
        return {"critics": critics, "targets": slow_copy(critics), "temperature": temperature}

    def squash(self, draws: Tensor) -> Tensor:
        return draws.tanh()

    def choose(
        self, spec: Spec, params: np.ndarray, mask: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        choices, draws, log_prob = sample(spec.actions, params, mask, noise)
        return choices, np.tanh(draws), np.zeros_like(log_prob)

    @torch.no_grad()
    def set_targets(self, population: int, sample: Rollout) -> None:
        model = self.models[population]
        obs = model.tensors(take(sample.obs, slice(sample.size)))
        team = model.tensor(team_ticks(sample)) if self.by_team else None
        critic = _Critic(model, obs, team)
        params = model(obs, torch.empty(sample.size, 0, device=model.device)).params
        actions, log_prob = self._draw(model, params)
        soft = critic("targets", actions).amin(0) - self._temperature(population) * log_prob
        taken = critic("targets", model.tensor(sample["draws"])).amin(0)
        soft, taken = (model.value_scale * values.cpu().numpy() for values in (soft, taken))
        self.fill_targets(sample, taken, soft)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The sum of four losses, each of which moves its own weights."""
        population, model = batch.population, self.models[batch.population]
        critic = _Critic(model, batch.obs, batch.team_tick if self.by_team else None)
        q = critic("critics", batch.draws)
        critic_loss = (q - batch.target / model.value_scale).square().mean()

        actions, log_prob = self._draw(model, outputs.params)
        temperature = self._temperature(population)
        soft = critic("critics", actions, learns=False).amin(0) - temperature * log_prob
        actor_loss = -soft.mean()

        entropy = -log_prob.mean().item()
        surplus = entropy - self.target_entropy * actions.shape[1]
        temperature_loss = model.heads.get_parameter("temperature.log") * surplus
        # Learning does not need the policy's value, but a loaded agent and the viewer show it.
        value_loss = nn.functional.huber_loss(outputs.value / model.value_scale, soft.detach())

        self.log("q", q.detach().mean() * model.value_scale, population)
        self.log("value_loss", critic_loss, population)
        self.log("entropy", entropy, population)
        self.log("temperature", temperature * model.value_scale, population)
        return critic_loss + actor_loss + temperature_loss + value_loss

    def after_step(self, model: Model) -> None:
        follow(model.heads["targets"], self.target_rate)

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
    """SAC whose critics, as MADDPG's (Lowe et al., 2017), see the state and teammates' actions."""

    by_team = True
    defaults = SAC.defaults | {"critic": "auto", "agent_index": True}


class _Critic:
    """A model's twin critics, as a function of the actions at N fixed observations."""

    def __init__(self, model: Model, obs: dict[str, Tensor], team: Tensor | None) -> None:
        self._model, self._obs, self._team = model, obs, team
        obs = {key: model.standardised(key, seen) for key, seen in obs.items()}
        self._seen = [model.spec.flatten(obs), *([obs[CRITIC_KEY]] if team is not None else [])]

    def __call__(self, head: str, actions: Tensor, learns: bool = True) -> Tensor:
        """actions [N, dimensions] -> Q [2, N], in units of the value scale."""
        others = [] if self._team is None else [self._teammates(actions.detach(), self._team)]
        return self._model.heads[head](torch.cat([*self._seen, actions, *others], 1), learns)

    def _teammates(self, actions: Tensor, team: Tensor) -> Tensor:
        """The team's actions by agent index, [N, agents x dimensions]. Its own are zeros."""
        index, rows = agent_indices(self._obs, team), torch.arange(len(team), device=team.device)
        shape = int(team.max()) + 1, max(1, self._model.spec.indices), actions.shape[1]
        of_all = actions.new_zeros(shape).index_put_((team, index), actions, True)[team]
        return of_all.index_put_((rows, index), -actions, True).flatten(1)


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
