"""QMIX (Rashid et al., 2018): a side's Q is a monotonic mix of its agents', set by the state."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from forge.algorithms.vdn import VDN
from forge.errors import UsageError
from forge.experience.batch import Joint
from forge.models.model import Model
from forge.models.policy import Spec
from forge.models.slow_copy import follow, slow_copy

_UNITS = 32


class QMIX(VDN):
    """VDN with a learned monotonic mixer, which sees the state or else all observations."""

    defaults = VDN.defaults | {"critic": "auto"}
    levels_logits = True  # the mixer's bias would absorb a pull on the value, which then never ends

    def check(self, specs: Sequence[Spec]) -> None:
        super().check(specs)
        if self.config.critic == "local":
            raise UsageError("qmix needs critic=auto, state or joint for its mixer. Or use vdn.")

    def side_heads(self, specs: Sequence[Spec]) -> dict[str, nn.Module]:
        mixer = Mixer(specs[0].critic_size, max(1, specs[0].indices), self.config.hidden)
        return {"mixer": mixer, "target_mixer": slow_copy(mixer)}

    def mix_values(
        self, joint: Joint, values: Mapping[int, Tensor], target: bool = False
    ) -> Tensor:
        mixer = joint.heads["target_mixer" if target else "mixer"]
        return joint.value_scale * mixer(joint.by_agent(values) / joint.value_scale, joint.state)

    def after_step(self, model: Model) -> None:
        super().after_step(model)
        if "target_mixer" in model.heads:
            follow(model.heads["target_mixer"], self.target_rate)


class Mixer(nn.Module):
    """The mixing network: two layers with non-negative weights from a hypernetwork."""

    def __init__(self, state_size: int, agents: int, hidden: int) -> None:
        super().__init__()
        self.sizes = [agents * _UNITS, _UNITS, _UNITS, 1]
        layers = nn.Linear(state_size, hidden), nn.ReLU(), nn.Linear(hidden, sum(self.sizes))
        self.hyper = nn.Sequential(*layers)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        """q [N, agents], which is 0 for the absent, and state [N, size] -> [N]."""
        first, first_bias, second, second_bias = self.hyper(state).split(self.sizes, 1)
        units = (q[:, :, None] * first.abs().view(*q.shape, _UNITS)).sum(1) + first_bias
        return (nn.functional.elu(units) * second.abs()).sum(1) + second_bias[:, 0]
