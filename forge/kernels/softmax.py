"""A masked softmax for compiled code, over many rows at once."""

import numpy as np

from forge.kernels.jit import jit, jit_fused

LANES = 96
"""The rows that are worked on together."""
MASKED = np.float32(-1e30)
"""Finite, so that a masked choice adds 0, not NaN, to the entropy."""
_MASKED_BITS = MASKED.view(np.int32)
_LOWEST, _ZERO = map(np.float32, (-80, 0))
_LOG2_E, _ROUNDER = np.float32(1 / np.log(2)), np.float32(1.5 * 2**23)
_LN2_HIGH = np.float32(45426 / 2**16)  # so few digits that its multiples are exact
_LN2_LOW = np.float32(np.log(2) - float(_LN2_HIGH))
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


@jit
def softmax(
    logits: np.ndarray, mask: np.ndarray, first: int, probs: np.ndarray, logs: np.ndarray
) -> None:
    """Fill `probs` and their `logs`, [choices, LANES], for the choices from column `first` on.

    `logits` and `mask` have up to LANES rows. The result is transposed, since vectors along a
    short last axis would be mostly empty.
    """
    top, total = np.full(LANES, MASKED), np.zeros(LANES, np.float32)
    legal, bits = np.zeros(LANES, np.int32), logs.view(np.int32)
    for choice in range(len(logs)):
        column = np.uint64(first + choice)  # unsigned, to spare a test for negative indices
        for row in range(len(mask)):
            logs[choice, row], legal[row] = logits[row, column], mask[row, column]
        for row in range(len(mask)):
            # In bits, since a choice between floats becomes a branch or a masked store.
            bits[choice, row] = bits[choice, row] & -legal[row] | _MASKED_BITS & legal[row] - 1
        for row in range(len(mask)):
            top[row] = np.fmax(top[row], logs[choice, row])
    for choice in range(len(logs)):
        for row in range(len(mask)):
            logs[choice, row] -= top[row]
        for row in range(len(mask)):
            probs[choice, row] = exp(logs[choice, row])
        for row in range(len(mask)):
            total[row] += probs[choice, row]
    for row in range(len(mask)):
        top[row] = np.log(total[row])
    for choice in range(len(logs)):
        for row in range(len(mask)):
            logs[choice, row] -= top[row]
        for row in range(len(mask)):
            probs[choice, row] /= total[row]


@jit_fused
def exp(x: np.float32) -> np.float32:
    """e^x for x <= 0, as a power of two times a Taylor series, and 0 below -80.

    It is within 2e-7 of its value, and unlike a library call it lets the compiler use vectors.
    """
    shifted = x * _LOG2_E + _ROUNDER  # whose last bits are the nearest whole number
    power = shifted - _ROUNDER
    rest, series = x - power * _LN2_HIGH - power * _LN2_LOW, np.float32(1 / 5040)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    scale = np.int32(np.float32(shifted).view(np.int32) + 127 << 23).view(np.float32)
    return _ZERO if x < _LOWEST else series * scale
