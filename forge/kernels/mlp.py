"""Linear layers with activations between them, in one call forward and one back."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from forge.kernels import product
from forge.kernels.jit import jit
from forge.kernels.product import BLOCK, NARROW, empty, prepared, zeros
from forge.kernels.tanh import tanh

Slopes = list[tuple[Tensor, np.ndarray]]
"""Parameters, each with the derivative by it as a flat array."""
_ONE = np.float32(1)
_NO_COUNTS, _NO_GAINS = np.empty((0, 0), np.uint8), np.empty(0, np.float32)


class Layout(NamedTuple):
    """Where a layer's matrix [inputs + 1, outputs] comes from. Its last row is the bias.

    Each entry is `factor` times the number at `source` in the layer's weight and bias, end to end.
    """

    source: np.ndarray
    factor: np.ndarray


class Compact(NamedTuple):
    """Features whose first columns are `counts` x `gains`. As bytes they spare the cache."""

    counts: np.ndarray
    """uint8 [N, a multiple of 8 columns], mostly zeros"""
    gains: np.ndarray
    rest: np.ndarray
    """float32 [N, further columns]"""

    @classmethod
    def of(cls, features: "Tensor | Compact") -> "Compact":
        if isinstance(features, Compact):
            return features
        return cls.joined(features.detach().numpy())

    @classmethod
    def joined(cls, *parts: np.ndarray) -> "Compact":
        """Arrays [N, columns] side by side, none of them as counts."""
        if len(parts) == 1:
            return cls(_NO_COUNTS, _NO_GAINS, np.ascontiguousarray(parts[0], np.float32))
        return cls(_NO_COUNTS, _NO_GAINS, np.concatenate(parts, 1, dtype=np.float32))

    def tensor(self) -> Tensor:
        return torch.from_numpy(_floats(*self, 0, len(self.rest)))


class CompiledMLP:
    """Stands in for `in_torch(features)`, which has tanh or ReLU after all layers but the last."""

    def __init__(self, layouts: Sequence[Layout], uses_tanh: bool) -> None:
        self.uses_tanh, self.outputs = uses_tanh, layouts[-1].source.shape[1]
        first, inputs, sources, factors = 0, len(layouts[0].source) - 1, [], []
        for source, factor in layouts:
            width = -(-source.shape[1] // NARROW) * NARROW
            sources.append(_padded(source + first, inputs, width))
            factors.append(_padded(factor, inputs, width))
            first, inputs = first + source.max() + 1, width
        self.shapes = np.array([source.shape for source in sources])
        self.source = np.concatenate(sources, None).astype(np.uint32)
        self.factor = np.concatenate(factors, None).astype(np.float32)
        self._spread_from = b""
        self._places: list[int] = []
        self._views: list[Any] = []

    def __call__(
        self, features: Tensor | Compact, parameters: list[Tensor], in_torch: Any
    ) -> Tensor:
        """features [N, inputs] -> [N, outputs]. `parameters` are each layer's weight and bias."""
        layers = self.on_arrays(parameters, torch.is_autocast_enabled("cpu"))
        if torch.is_grad_enabled():
            return _WithBackward.apply(layers, in_torch, features, *parameters)
        return torch.from_numpy(layers(Compact.of(features), False)[0])

    def on_arrays(self, parameters: Sequence[Tensor], half: bool) -> "ArrayMLP":
        """The layers under the present values of their parameters."""
        places = [part.data_ptr() for part in parameters]
        if places != self._places:
            self._places, self._views = places, [part.detach().numpy() for part in parameters]
        # Acting may call this many times between two changes of the parameters.
        if (numbers := b"".join(self._views)) != self._spread_from:
            self._spread_from = numbers
            self._matrices = _spread(np.frombuffer(numbers, np.float32), self.source, self.factor)
        return ArrayMLP(self, parameters, self._matrices, product.takes_half(half))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_places": [], "_views": []}  # a copy of a view is no view


class ArrayMLP:
    """A `CompiledMLP` with fixed weights, on arrays."""

    def __init__(
        self, mlp: CompiledMLP, parameters: Sequence[Tensor], matrices: np.ndarray, half: bool
    ) -> None:
        self._mlp, self._parameters = mlp, parameters
        self._layers: Any = matrices, mlp.shapes, mlp.uses_tanh, half

    def __call__(self, features: Compact, keep: bool) -> tuple[np.ndarray, Any]:
        """The result [N, outputs], and with `keep`, what `backward` needs."""
        given: Any = features + self._layers
        result, values = _forward(*given, keep, self._mlp.outputs)  # type: ignore[call-arg]
        return result, (given, values)

    def backward(
        self, kept: Any, outer: np.ndarray, columns: range = range(0)
    ) -> tuple[np.ndarray, Slopes]:
        """From the derivative by the result, those by the features' `columns` and the weights."""
        arguments: Any = *kept[0], kept[1], np.ascontiguousarray(outer), columns.start, columns.stop
        by_features, by_matrices = _backward(*arguments)
        stops = list(itertools.accumulate(one.numel() for one in self._parameters))
        flat = _fold(by_matrices, self._mlp.source, self._mlp.factor, stops[-1])
        parts = (flat[start:stop] for start, stop in itertools.pairwise([0, *stops]))
        return by_features, list(zip(self._parameters, parts, strict=True))


class _WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layers: ArrayMLP, in_torch: Any, *given: Any) -> Tensor:
        """`given` has the features, then the parameters."""
        result, context.kept = layers(Compact.of(given[0]), True)
        context.layers, context.in_torch, context.features = layers, in_torch, given[0]
        context.save_for_backward(*given[1:])
        return torch.from_numpy(result)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> Any:  # type: ignore[override]
        tensors, needed = (context.features, *context.saved_tensors), context.needs_input_grad[2:]
        if torch.is_grad_enabled():  # a user differentiates the gradient again
            wanted = list(itertools.compress(tensors, needed))
            result = context.in_torch(tensors[0])
            found = iter(torch.autograd.grad(result, wanted, outer, create_graph=True))
            return None, None, *(next(found) if need else None for need in needed)
        columns = range(tensors[0].shape[1] if needed[0] else 0)
        by_features, slopes = context.layers.backward(context.kept, outer.numpy(), columns)
        parts = (torch.from_numpy(slope.reshape(one.shape)) for one, slope in slopes)
        return None, None, torch.from_numpy(by_features) if needed[0] else None, *parts


def _padded(matrix: np.ndarray, inputs: int, outputs: int) -> np.ndarray:
    """A layer's matrix [inputs + 1, outputs], filled up with zeros. The bias stays last."""
    wide = np.pad(matrix, [(0, 0), (0, outputs - matrix.shape[1])])
    return np.vstack([wide[:-1], np.zeros((inputs + 1 - len(wide), outputs), wide.dtype), wide[-1]])


@jit
def _spread(parameters: np.ndarray, source: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """All layers' matrices, end to end."""
    matrices = zeros(1, len(source))[0]
    for at in range(len(source)):
        matrices[at] = parameters[source[at]] * factor[at]
    return matrices


@jit
def _fold(by_matrices: np.ndarray, source: np.ndarray, factor: np.ndarray, size: int) -> np.ndarray:
    """The derivatives by the parameters [size], from those by what `_spread` gave."""
    result = np.zeros(size, np.float32)
    for at in range(len(source)):
        result[source[at]] += by_matrices[at] * factor[at]
    return result


@jit
def _forward(
    counts: np.ndarray,
    gains: np.ndarray,
    features: np.ndarray,
    all_matrices: np.ndarray,
    shapes: np.ndarray,  # [layers, 2]
    uses_tanh: bool,
    half: bool,
    keep: bool,
    outputs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The result [N, outputs], and with `keep` all layers' values [N, width], end to end."""
    kept_rows = len(features) if keep else BLOCK
    all_values = empty(kept_rows, shapes[:, 1].sum()).ravel()
    matrices, values = _split(all_matrices, shapes), _split(all_values, shapes, kept_rows)
    sparse = _sparse_columns(gains, half)
    per_count = empty(sparse, shapes[0, 1])
    _scale_rows(per_count, matrices[0], gains)
    weights = [prepared(m[0 if i else sparse : -1], half) for i, m in enumerate(matrices)]
    result = np.empty((len(features), outputs), np.float32)
    for start in range(0, len(features), BLOCK):
        below, place = _floats(counts, gains[sparse:], features, start, BLOCK), start % kept_rows
        for layer, matrix in enumerate(matrices):
            above = values[layer][place : place + len(below)]
            product.set_product(above, matrix[-1:], below, weights[layer], half)
            if sparse and not layer:
                product.add_sparse(above, counts[start : start + BLOCK], per_count)
            if layer < len(matrices) - 1:
                _activate(above.ravel(), uses_tanh)
            below = above
        _copy(result[start:], below, len(below), outputs)
    return result, all_values


@jit
def _sparse_columns(gains: np.ndarray, half: bool) -> int:
    """How many columns take the sparse product: none, if bfloat16 halves the dense one's work."""
    return 0 if half else len(gains)


@jit
def _scale_rows(result: np.ndarray, matrix: np.ndarray, gains: np.ndarray) -> None:
    for row in range(len(result)):
        gain = gains[row]
        for at in range(result.shape[1]):
            result[row, at] = matrix[row, at] * gain


@jit
def _floats(
    counts: np.ndarray, gains: np.ndarray, rest: np.ndarray, start: int, most: int
) -> np.ndarray:
    """Up to `most` rows of a `Compact`, from `start` on, as float32."""
    counts, rest = counts[start : start + most], rest[start : start + most]
    if not len(gains):
        return rest
    features = empty(len(rest), len(gains) + rest.shape[1])
    for row in range(len(rest)):
        for at in range(len(gains)):
            features[row, at] = counts[row, at] * gains[at]
        last = features[row, len(gains) :]
        for at in range(len(last)):
            last[at] = rest[row, at]
    return features


@jit
def _activate(values: np.ndarray, uses_tanh: bool) -> None:
    if uses_tanh:
        for at in range(len(values)):
            values[at] = tanh(values[at])
    else:
        for at in range(len(values)):
            # A choice between 0 and the old value would become a masked store, which is slow.
            values[at] = values[at] * np.float32(values[at] > 0)


@jit
def _backward(
    counts: np.ndarray,
    gains: np.ndarray,
    features: np.ndarray,
    all_matrices: np.ndarray,
    shapes: np.ndarray,
    uses_tanh: bool,
    half: bool,
    all_values: np.ndarray,
    outer: np.ndarray,  # [N, outputs]
    first: int,
    stop: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives by the features from column `first` to `stop`, and by the matrices."""
    by_features = np.empty((len(features), stop - first), np.float32)
    by_all_matrices = zeros(1, len(all_matrices))[0]
    matrices, by_matrices = _split(all_matrices, shapes), _split(by_all_matrices, shapes)
    values = _split(all_values, shapes, len(features))
    turned = [product.transposed(m[:-1] if i else m[first:stop]) for i, m in enumerate(matrices)]
    turned[-1] = turned[-1][: outer.shape[1]]
    turned = [prepared(matrix, half) for matrix in turned]
    sparse = _sparse_columns(gains, half)
    by_count, by_outputs = zeros(sparse, shapes[0, 1]), zeros(BLOCK, shapes[-1, 1])
    nothing = zeros(1, max(shapes.max(), turned[0].shape[1]))
    for start in range(0, len(features), BLOCK):
        rows = slice(start, start + BLOCK)
        above = outer[rows]  # the slope, without the last layer's padding
        slope = by_outputs[: len(above)]
        _copy(slope, above, len(above), above.shape[1])
        for layer in range(len(matrices) - 1, -1, -1):
            by_weights = by_matrices[layer][:-1]
            if layer:
                below = values[layer - 1][rows]
            else:
                below = _floats(counts, gains[sparse:], features, start, BLOCK)
                by_weights = by_weights[sparse:]
                if sparse:
                    product.add_sparse_transposed(by_count, counts[rows], slope)
            product.add_transposed(by_weights, below, slope, half)
            product.add_rows(by_matrices[layer][-1:], slope)
            if layer or first < stop:
                slope = empty(len(slope), turned[layer].shape[1])
                product.set_product(slope, nothing, above, turned[layer], half)
                above = slope
            if layer:
                _through_activation(slope.ravel(), below.ravel(), uses_tanh)
        _copy(by_features[rows], slope, len(slope), stop - first)
    _scale_rows(by_matrices[0][:sparse], by_count, gains)
    return by_features, by_all_matrices


@jit
def _through_activation(slope: np.ndarray, values: np.ndarray, uses_tanh: bool) -> None:
    if uses_tanh:
        for at in range(len(slope)):
            slope[at] *= _ONE - values[at] * values[at]
    else:
        for at in range(len(slope)):
            slope[at] *= np.float32(values[at] > 0)


@jit
def _split(flat: np.ndarray, shapes: np.ndarray, rows: int = -1) -> list[np.ndarray]:
    """Views of matrices that lie end to end, with `rows` in place of the shapes' own."""
    parts, start = [], 0
    for layer in range(len(shapes)):
        height, width = shapes[layer, 0] if rows < 0 else rows, shapes[layer, 1]
        parts.append(flat[start : start + height * width].reshape(height, width))
        start += height * width
    return parts


@jit
def _copy(target: np.ndarray, source: np.ndarray, rows: int, columns: int) -> None:
    for row in range(rows):
        for at in range(columns):
            target[row, at] = source[row, at]
