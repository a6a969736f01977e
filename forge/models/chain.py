"""Runs linear layers one after another, compiled as one where that is allowed and faster."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forge.kernels import product
from forge.kernels.guard import can_multiply
from forge.kernels.mlp import Compact, CompiledMLP, Layout
from forge.models.symmetry import SymmetricLinear

_WIDE_LAYER = 30_000
"""With this many weights, torch is the faster on a CPU with AMX, in either precision."""


class Chain:
    """`chain(features, *layers)` has ReLU, or tanh, after each layer but the last.

    It is no module: the layers stay where they are in the policy, under their saved names.
    """

    def __init__(self, uses_tanh: bool = False) -> None:
        self._uses_tanh = uses_tanh
        self._compiled: Any = None
        self._compiled_for: Sequence[nn.Module] = ()

    def __call__(self, features: Tensor | Compact, *layers: Any) -> Tensor:
        fits = isinstance(features, Compact) or can_multiply(features)
        if not (fits and (parameters := self._parameters(layers))):
            return self._in_torch(layers, features)
        return self._compiled(features, parameters, functools.partial(self._in_torch, layers))

    def in_numpy(self, features: Compact, half: bool, *layers: Any) -> np.ndarray | None:
        """The same without torch and its cost per call, or None where that cannot be."""
        parameters = self._parameters(layers)
        return self._compiled.forward(features, parameters, half)[0] if parameters else None

    def linear(self, features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """One layer that is no module. Give it the same layer every time."""
        in_torch = functools.partial(nn.functional.linear, weight=weight, bias=bias)
        if not (can_multiply(features) and _is_plain(weight, bias)):
            return in_torch(features)
        if _is_faster_in_torch(weight):
            return in_torch(features).float()  # for the compiled code that follows
        self._compiled = self._compiled or CompiledMLP([_plain_layout(weight)], False)
        return self._compiled(features, [weight, bias], in_torch)

    def _parameters(self, layers: tuple[Any, ...]) -> list[Tensor]:
        """Each layer's weight and bias, or none if a layer is changed, hooked or too wide."""
        parameters = []
        for layer in layers:
            hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
            own = list(layer._parameters.values())
            if type(layer) not in (nn.Linear, SymmetricLinear) or hooks or not _is_plain(*own):
                return []
            if type(layer) is nn.Linear and _is_faster_in_torch(own[0]):
                return []
            parameters += own
        if layers != self._compiled_for:
            layouts = [
                layer.layout() if type(layer) is SymmetricLinear else _plain_layout(layer.weight)
                for layer in layers
            ]
            self._compiled, self._compiled_for = CompiledMLP(layouts, self._uses_tanh), layers
        return parameters

    def _in_torch(self, layers: Sequence[nn.Module], features: Tensor | Compact) -> Tensor:
        features = features.tensor() if isinstance(features, Compact) else features
        for layer in layers[:-1]:
            features = layer(features).tanh() if self._uses_tanh else layer(features).relu_()
        return layers[-1](features)


def _is_plain(*parameters: Tensor | None) -> bool:
    return all(p is not None and p.dtype == torch.float32 and p.is_contiguous() for p in parameters)


def _is_faster_in_torch(weight: Tensor) -> bool:
    return product.HAS_AMX and weight.numel() >= _WIDE_LAYER


def _plain_layout(weight: Tensor) -> Layout:
    places = np.arange(weight.numel()).reshape(weight.shape)
    source = np.vstack([places.T, places.size + np.arange(len(places))])
    return Layout(source, np.ones(source.shape))
