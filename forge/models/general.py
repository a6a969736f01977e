"""The default policy for any spaces."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from forge.kernels.mlp import ArrayMLP, Compact, Slopes
from forge.models.chain import Chain, is_hooked, is_plain, is_unchanged
from forge.models.entities import EntityEncoder, entity_lists
from forge.models.gru import GRU, ArrayMemory
from forge.models.policy import (
    CRITIC_KEY,
    FastPass,
    Inputs,
    Outputs,
    Passed,
    Policy,
    Spec,
    flat_array,
    flat_size,
    flatten,
    is_image,
)
from forge.spaces import Leaf, Table

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


class GeneralPolicy(Policy):
    """The default policy for any spaces: a separate actor and critic of two layers each.

    With `recurrent` it has a GRU. Each image gets a CNN. An image is a uint8 Box up to 255 with
    sides of 8 or more, or any Box with channels and sides of 32 or more.

    With `encode_entities`, every entity of a list goes through the same two layers, and the policy
    gets their maximum, mean and number. These are lists:

    - A `Sequence`.
    - A Box [rows, features] named `units`, beside `units_mask`, `units_present`, `units_valid` or a
      lone `mask` [rows] that marks the rows in use. Any other name serves for `units`.
    - Any other Box [rows, features] whose rows have equal bounds. Rows of zeros are padding.

    The policy also gets the rows in their order if an action may point at one, and always for the
    third kind, which may be a board or a stack of frames.
    """

    def __init__(
        self,
        spec: Spec,
        hidden: int = 64,
        recurrent: bool = False,
        encode_entities: bool = False,
        activation: str = "tanh",
    ) -> None:
        super().__init__()
        lists = entity_lists(spec) if encode_entities else []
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
        outputs, between = spec.actions.logits + spec.actions.dimensions, _ACTIVATIONS[activation]
        self.actor: nn.Sequential = _mlp(width, hidden, outputs, 0.01, between)
        self.critic: nn.Sequential = _mlp(width + spec.critic_size, hidden, 1, 1.0, between)
        self.log_std = nn.Parameter(torch.full((spec.actions.dimensions,), -0.5))
        self._layers = list(self.modules())[1:]
        self._has_central_critic = spec.critic_size > 0

    def zero_value(self) -> None:
        """Make every value 0, for a start at which random values would steer the actor."""
        self.critic[-1].get_parameter("weight").detach().zero_()

    def forward(self, inputs: Inputs, steps: Sequence[int] = ()) -> Outputs:
        parts = [encoder(inputs.obs) for encoder in (*self.images, *self.entities)]
        if self.vectors:
            parts.append(flatten(self.vectors, inputs.obs))
        features, state = _join(*parts), None
        if self.state_size:
            state = self.memory(features, inputs.state, *steps)
            features = _join(features, state)
        params = _join(self.actor(features), self.log_std.expand(features.shape[0], -1))
        return Outputs(params, self.critic(_join(features, inputs.critic)), state)

    def fast_pass(self, half: bool) -> FastPass | None:
        """Only for flattened leaves, without images or entities."""
        if self.images or self.entities or is_hooked(self):
            return None
        actor, critic = (MLP.on_arrays(one, half) for one in (self.actor, self.critic))
        memory = ArrayMemory.of(self.memory, half) if self.state_size else None
        if actor is None or critic is None or (self.state_size and memory is None):
            return None
        leaves, log_std, is_central = self.vectors, self.log_std, self._has_central_critic
        deviations = log_std.detach().numpy().copy()

        def run(obs: Table, state: np.ndarray, steps: Sequence[int], keep: bool) -> Passed:
            seen = Compact.joined(*[flat_array(leaf, obs[leaf.key]) for leaf in leaves])
            remembered = range(0)
            if memory:
                state, for_memory = memory(seen.rest, state, steps, keep)
                remembered = range(seen.rest.shape[1], seen.rest.shape[1] + state.shape[1])
                seen = Compact.joined(seen.rest, state)
            params, for_actor = actor(seen, keep)
            seen = Compact.joined(seen.rest, obs[CRITIC_KEY]) if is_central else seen
            value, for_critic = critic(seen, keep)
            own = params.shape[1]
            if len(deviations):
                params = np.hstack([params, np.tile(deviations, (len(params), 1))])

            def backward(by_params: np.ndarray, by_value: np.ndarray) -> Slopes:
                by_state, slopes = actor.backward(for_actor, by_params[:, :own], remembered)
                also, of_critic = critic.backward(for_critic, by_value[:, None], remembered)
                if memory:
                    slopes += memory.backward(for_memory, by_state + also)[1]
                return [*slopes, *of_critic, (log_std, by_params[:, own:].sum(0))]

            return Passed(params, value[:, 0], state, backward)

        return run

    def can_unroll(self) -> bool:
        return self.state_size > 0 and is_plain(self.memory, GRU) and not is_hooked(self)

    def is_stock(self) -> bool:
        return is_unchanged(self, self._layers)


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
    """Three linear layers with tanh or ReLU between them."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        between = nn.ReLU if any(type(layer) is nn.ReLU for layer in self) else nn.Tanh
        self._kinds = nn.Linear, between, nn.Linear, between, nn.Linear
        self._chain = Chain(uses_tanh=between is nn.Tanh)

    def forward(self, features: Tensor) -> Tensor:
        layers = self._linear_layers()
        return self._chain(features, *layers) if layers else super().forward(features)

    @staticmethod
    def on_arrays(module: nn.Module, half: bool) -> ArrayMLP | None:
        """As `Chain.on_arrays`, if `module` is an MLP as it was built."""
        if (
            is_plain(module, MLP)
            and isinstance(module, MLP)
            and (layers := module._linear_layers())
        ):
            return module._chain.on_arrays(half, *layers)
        return None

    def _linear_layers(self) -> list[nn.Module]:
        """All three, or none if a user has edited or sliced it, or hooked an activation."""
        layers = list(self)
        if tuple(map(type, layers)) != self._kinds or is_hooked(layers[1]) or is_hooked(layers[3]):
            return []
        return layers[::2]


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """A linear layer with orthogonal weights and no offset to start with."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def _mlp(inputs: int, hidden: int, outputs: int, gain: float, between: type[nn.Module]) -> MLP:
    body = linear(inputs, hidden), between(), linear(hidden, hidden), between()
    return MLP(*body, linear(hidden, outputs, gain))


def _join(*parts: Tensor) -> Tensor:
    wide = [part for part in parts if part.shape[1]]
    return wide[0] if len(wide) == 1 else torch.cat(wide, 1)
