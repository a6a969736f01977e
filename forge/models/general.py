"""The default policy for any spaces."""

import torch
from torch import Tensor, nn

from forge.models.activation import Tanh
from forge.models.memory import Memory
from forge.models.policy import Inputs, Outputs, Policy, Spec, flat_size, flatten, is_image
from forge.spaces import Leaf


class GeneralPolicy(Policy):
    """Separate two-layer actor and critic, over flattened leaves, a CNN per image and a GRU."""

    _unrolls = True

    def __init__(self, spec: Spec, hidden: int = 64, recurrent: bool = False) -> None:
        super().__init__()
        self.vectors = tuple(leaf for leaf in spec.leaves if not is_image(leaf))
        self.images = nn.ModuleList(
            ImageEncoder(leaf, hidden) for leaf in spec.leaves if is_image(leaf)
        )
        width = sum(map(flat_size, self.vectors)) + hidden * len(self.images)
        if recurrent:
            self.state_size = hidden
            self.memory = Memory(width, hidden)
            width += hidden
        self.actor = _mlp(width, hidden, spec.actions.logits + spec.actions.dimensions, 0.01)
        self.critic = _mlp(width + spec.critic_size, hidden, 1, 1.0)
        self.log_std = nn.Parameter(torch.full((spec.actions.dimensions,), -0.5))

    def forward(self, inputs: Inputs) -> Outputs:
        parts = [encoder(inputs.obs) for encoder in self.images]
        if self.vectors:
            parts.append(flatten(self.vectors, inputs.obs))
        features, state = _join(*parts), None
        if self.state_size:
            state = self.memory.unroll(features, inputs.state, inputs._steps)
            features = _join(features, state)
        params = _join(self.actor(features), self.log_std.expand(len(features), -1))
        return Outputs(params, self.critic(_join(features, inputs.critic)), state)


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


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """A linear layer with orthogonal weights and no offset to start with."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def _mlp(inputs: int, hidden: int, outputs: int, gain: float) -> nn.Sequential:
    body = linear(inputs, hidden), Tanh(), linear(hidden, hidden), Tanh()
    return nn.Sequential(*body, linear(hidden, outputs, gain))


def _join(*parts: Tensor) -> Tensor:
    wide = [part for part in parts if part.shape[1]]
    return wide[0] if len(wide) == 1 else torch.cat(wide, 1)
