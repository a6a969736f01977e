"""Linear layers that treat the 8 turns and mirror images of a square grid alike.

What such a layer learns about a forest to the north, it knows about one to the east. That makes
each sample count eight times, at no cost in the forward pass.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from forge.kernels.guard import can_compile
from forge.kernels.mlp import Layout

_QUARTER_TURN = np.array([[0, -1], [1, 0]])
SYMMETRIES = np.array(
    [np.linalg.matrix_power(_QUARTER_TURN, n) * [1, flip] for flip in (1, -1) for n in range(4)]
)
"""[8, 2, 2], acting on (row, column) offsets."""
UNTIED_PACE = 1 / 16
"""Untied weights get no averaging, and at the full pace their noise drowns the rest."""


@dataclass(frozen=True)
class Features:
    """How symmetries act on a feature vector. `a + b` lays two side by side.

    Under symmetry g, feature i moves to `place[g, i]` and is multiplied by `sign[g, i]`.
    A sign of 0 marks a feature whose weights are not tied.
    """

    place: np.ndarray
    sign: np.ndarray

    def __len__(self) -> int:
        return self.place.shape[1]

    def __add__(self, other: "Features") -> "Features":
        place = np.hstack([self.place, other.place + len(self)])
        return Features(place, np.hstack([self.sign, other.sign]))

    def __mul__(self, copies: int) -> "Features":
        return sum([self] * copies, unchanged(0))


def unchanged(count: int) -> Features:
    """Numbers that have no direction."""
    return Features(np.tile(np.arange(count), (8, 1)), np.ones((8, count)))


def untied(count: int) -> Features:
    return Features(unchanged(count).place, np.zeros((8, count)))


def vector() -> Features:
    """One (row, column) offset."""
    return Features(np.abs(SYMMETRIES).argmax(1), SYMMETRIES.sum(1))


def at(offsets: np.ndarray, channels: int = 1) -> Features:
    """`channels` numbers for each of `offsets` [N, 2, ...], which symmetries only reorder."""
    moved = np.einsum("gab,nb...->gna...", SYMMETRIES, offsets).reshape(8, len(offsets), 1, -1)
    cells = (moved == offsets.reshape(len(offsets), -1)).all(3).argmax(2)
    place = (cells[:, :, None] * channels + np.arange(channels)).reshape(8, -1)
    return Features(place, np.ones(place.shape))


def grid(side: int, channels: int) -> Features:
    """A square of odd side around the observer, row by row."""
    return at(np.indices((side, side)).reshape(2, -1).T - side // 2, channels)


def hidden_units(count: int) -> Features:
    """At least `count` units: filters that each come in all 8 orientations."""
    return at(SYMMETRIES) * -(-count // 8)


class SymmetricLinear(nn.Module):
    """A linear layer in which the weights that a symmetry maps onto each other are one parameter.

    Parameters are multiplied by `pace`. Their gradients are averages of eight and so less noisy,
    and this lets them take larger steps at a learning rate that suits ordinary layers.
    """

    def __init__(self, inputs: Features, outputs: Features, gain: float, pace: float) -> None:
        super().__init__()
        images = outputs.place[:, :, None] * len(inputs) + inputs.place[:, None, :]
        free = inputs.sign[0] == 0
        images[:, :, free] = images[0][:, free]
        sign = np.where(free, UNTIED_PACE, inputs.sign[images.argmin(0), np.arange(len(inputs))])
        weights, weight_of = np.unique(images.min(0).ravel(), return_inverse=True)
        biases, bias_of = np.unique(outputs.place.min(0), return_inverse=True)

        self.weight = nn.Parameter(torch.randn(len(weights)) * gain / pace / len(inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(len(biases)))
        self.pace = pace
        self.weight_of = nn.Buffer(torch.tensor(weight_of), persistent=False)
        self.bias_of = nn.Buffer(torch.tensor(bias_of), persistent=False)
        self._factor = torch.tensor(sign * pace).float()
        self._spread_from: tuple[Tensor, ...] = ()

    def forward(self, features: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not can_compile(features):
            return functional.linear(features, *self._spread())
        # Acting calls this many times between two changes of the parameters.
        now = self.weight, self.bias
        if not (self._spread_from and all(map(torch.equal, now, self._spread_from))):
            self._spread_from, self._kept = tuple(part.clone() for part in now), self._spread()
        return functional.linear(features, *self._kept)

    def layout(self) -> Layout:
        factor = self._factor.cpu().numpy()
        weights = self.weight_of.cpu().numpy().reshape(factor.shape)
        biases = self.bias_of.cpu().numpy() + len(self.weight)
        paces = np.full(len(biases), self.pace)
        return Layout(np.vstack([weights.T, biases]), np.vstack([factor.T, paces]))

    def _spread(self) -> tuple[Tensor, Tensor]:
        if self._factor.device != self.weight.device:
            self._factor = self._factor.to(self.weight.device)
        weight = self.weight.gather(0, self.weight_of).view_as(self._factor) * self._factor
        return weight, self.bias.index_select(0, self.bias_of) * self.pace
