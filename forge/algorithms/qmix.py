"""QMIX (Rashid et al., 2018): a team's Q is a monotonic mix of its agents', set by the state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from forge.algorithms.vdn import VDN
from forge.errors import UsageError
from forge.models.model import Model
from forge.models.policy import CRITIC_KEY, Spec, agent_indices
from forge.models.slow_copy import follow, slow_copy

_UNITS = 32


class QMIX(VDN):
    """VDN with a learned mixer, which sees what `critic` names."""

    defaults = VDN.defaults | {"critic": "auto"}

    def check(self, specs: Sequence[Spec]) -> None:
        super().check(specs)
        if self.config.critic == "local":
            raise UsageError("qmix needs critic=auto, state or joint for its mixer. Or use vdn.")

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        mixer = Mixer(spec.critic_size, max(1, spec.indices), self.config.hidden)
        return super().heads(spec, policy) | {"mixer": mixer, "target_mixer": slow_copy(mixer)}

    def mix(
        self, model: Model, q: Tensor, team: Tensor, obs: dict[str, Tensor], target: bool = False
    ) -> Tensor:
        rows = torch.arange(len(team), device=team.device)
        one_of_each = rows.new_zeros(int(team.max()) + 1).scatter_reduce(0, team, rows, "amax")
        state = model.standardised(CRITIC_KEY, obs[CRITIC_KEY][one_of_each])
        by_agent = q.new_zeros(len(state), max(1, model.spec.indices))
        by_agent = by_agent.index_put((team, agent_indices(obs, team)), q / model.value_scale, True)
        mixer = model.heads["target_mixer" if target else "mixer"]
        return model.value_scale * mixer(by_agent, state)[team]

    def after_step(self, model: Model) -> None:
        super().after_step(model)
        follow(model.heads["target_mixer"], self.target_rate)


class Mixer(nn.Module):
    """The mixing network: two layers with non-negative weights from a hypernetwork."""

    def __init__(self, state_size: int, agents: int, hidden: int) -> None:
        super().__init__()
        self.sizes = [agents * _UNITS, _UNITS, _UNITS, 1]
        layers = nn.Linear(state_size, hidden), nn.ReLU(), nn.Linear(hidden, sum(self.sizes))
        self.hyper = nn.Sequential(*layers)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        """q [teams, agents], which is 0 for the absent, and state [teams, size] -> [teams]."""
        first, first_bias, second, second_bias = self.hyper(state).split(self.sizes, 1)
        units = (q[:, :, None] * first.abs().view(*q.shape, _UNITS)).sum(1) + first_bias
        return (nn.functional.elu(units) * second.abs()).sum(1) + second_bias[:, 0]
