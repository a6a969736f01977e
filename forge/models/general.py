"""The default policy for any spaces."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forge.kernels.mlp import Compact
from forge.models.chain import Chain
from forge.models.entities import EntityEncoder, entity_lists
from forge.models.gru import GRU, steps_of
from forge.models.policy import (
    CRITIC_KEY,
    Inputs,
    Outputs,
    Policy,
    Spec,
    flat_size,
    flatten,
    is_image,
)
from forge.spaces import Leaf, Table

_MLP_LAYERS = [nn.Linear, nn.Tanh, nn.Linear, nn.Tanh, nn.Linear]


class GeneralPolicy(Policy):
    """Separate two-layer actor and critic, over flattened leaves, a CNN per image and a GRU.

    From `architecture` 2 on, each list of entities gets an order-blind encoder.
    """

    def __init__(
        self, spec: Spec, hidden: int = 64, recurrent: bool = False, architecture: int = 1
    ) -> None:
        super().__init__()
        lists = entity_lists(spec) if architecture >= 2 else []
        pooled = {key for one in lists for key in one.only_pooled}
        images = [leaf for leaf in spec.leaves if is_image(leaf)]
        self.vectors = tuple(x for x in spec.leaves if not (is_image(x) or x.key in pooled))
        self.images = nn.ModuleList(ImageEncoder(leaf, hidden) for leaf in images)
        encoders = [EntityEncoder(one, hidden) for one in lists]
        self.entities = nn.ModuleList(encoders)
        width = sum(map(flat_size, self.vectors)) + hidden * len(self.images)
        width += sum(encoder.size for encoder in encoders)
        if recurrent:
            self.state_size = hidden
            self.memory = GRU(width, hidden)
            width += hidden
        self.actor = _mlp(width, hidden, spec.actions.logits + spec.actions.dimensions, 0.01)
        self.critic = _mlp(width + spec.critic_size, hidden, 1, 1.0)
        self.log_std = nn.Parameter(torch.full((spec.actions.dimensions,), -0.5))

    def forward(self, inputs: Inputs) -> Outputs:
        parts = [encoder(inputs.obs) for encoder in (*self.images, *self.entities)]
        if self.vectors:
            parts.append(flatten(self.vectors, inputs.obs))
        features, state = _join(*parts), None
        if self.state_size:
            state = self.memory.unroll(features, inputs.state, steps_of(inputs))
            features = _join(features, state)
        params = _join(self.actor(features), self.log_std.expand(features.shape[0], -1))
        return Outputs(params, self.critic(_join(features, inputs.critic)), state)


def takes_arrays(policy: nn.Module) -> bool:
    """Whether it is the general policy with nothing before its two chains but a concatenation."""
    if type(policy) is not GeneralPolicy or policy.state_size or policy.images or policy.entities:
        return False
    return not any(leaf.categorical or leaf.dtype == np.uint8 for leaf in policy.vectors)


def in_numpy(policy: Any, obs: Table, half: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """The params and values of a policy that `takes_arrays`, without torch's cost per call.

    None if a user has changed or hooked a part of it.
    """
    actor, critic = policy.actor, policy.critic
    if not (type(actor) is type(critic) is MLP and torch.get_num_threads() == 1):
        return None
    if any(one._forward_hooks or one._forward_pre_hooks for one in (policy, actor, critic)):
        return None
    parts = [obs[leaf.key].reshape(-1, leaf.size) for leaf in policy.vectors]
    params = actor.in_numpy(parts, half)
    values = critic.in_numpy([*parts, obs[CRITIC_KEY]] if CRITIC_KEY in obs else parts, half)
    if params is None or values is None:
        return None
    if (log_std := policy.log_std).numel():
        params = np.hstack([params, np.tile(log_std.detach().numpy(), (len(params), 1))])
    return params, values[:, 0]


class ImageEncoder(nn.Module):
    """Strided convolutions until the picture is small, then one linear layer."""

    def __init__(self, leaf: Leaf, hidden: int) -> None:
        super().__init__()
        self.leaf = leaf
        self.shape = leaf.shape if len(leaf.shape) == 3 else (1, *leaf.shape)
        self.channels_last = self.shape[2] < self.shape[0]
        channels, height, width = (self.shape[axis] for axis in (2, 0, 1))
        if not self.channels_last:
            channels, height, width = self.shape
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 6:
            stride = 4 if min(height, width) >= 64 else 2
            filters = 32 if layers else 16
            layers += [nn.Conv2d(channels, filters, stride + 1, stride, stride // 2), nn.ReLU()]
            channels, height, width = filters, -(-height // stride), -(-width // stride)
        head = linear(channels * height * width, hidden)
        self.layers = nn.Sequential(*layers, nn.Flatten(), head, nn.ReLU())

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        pixels = flatten((self.leaf,), obs).view(-1, *self.shape)
        return self.layers(pixels.permute(0, 3, 1, 2) if self.channels_last else pixels)


class MLP(nn.Sequential):
    """Three linear layers with tanh between them."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self._chain = Chain(uses_tanh=True)

    def forward(self, features: Tensor) -> Tensor:
        if [type(layer) for layer in self] != _MLP_LAYERS:  # a user has edited or sliced it
            return super().forward(features)
        return self._chain(features, *list(self)[::2])

    def in_numpy(self, parts: list[np.ndarray], half: bool) -> np.ndarray | None:
        layers = list(self._modules.values())
        if list(map(type, layers)) != _MLP_LAYERS:
            return None
        features = Compact.of_array(np.concatenate(parts, 1, dtype=np.float32))
        return self._chain.in_numpy(features, half, *layers[::2])


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """A linear layer with orthogonal weights and no offset to start with."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def _mlp(inputs: int, hidden: int, outputs: int, gain: float) -> nn.Sequential:
    body = linear(inputs, hidden), nn.Tanh(), linear(hidden, hidden), nn.Tanh()
    return MLP(*body, linear(hidden, outputs, gain))


def _join(*parts: Tensor) -> Tensor:
    wide = [part for part in parts if part.shape[1]]
    return wide[0] if len(wide) == 1 else torch.cat(wide, 1)
