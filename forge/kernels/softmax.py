"""A masked softmax for compiled code, over many rows at once."""

import numpy as np

from forge.kernels.jit import jit

LANES = 32
"""The rows that are worked on together."""
MASKED = np.float32(-1e30)
"""Finite, so that a masked choice adds 0, not NaN, to the entropy."""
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
    for choice in range(len(logs)):
        column = np.uint64(first + choice)  # unsigned, to spare a test for negative indices
        for row in range(len(mask)):
            logit = logits[row, column]
            logs[choice, row] = logit if mask[row, column] else MASKED
        logs[choice, len(mask) :] = 0
        for row in range(LANES):
            top[row] = np.fmax(top[row], logs[choice, row])
    for choice in range(len(logs)):
        for row in range(LANES):
            logs[choice, row] -= top[row]
        for row in range(LANES):
            probs[choice, row] = exp(logs[choice, row])
        for row in range(LANES):
            total[row] += probs[choice, row]
    for row in range(len(mask)):
        top[row] = np.log(total[row])
    for choice in range(len(logs)):
        for row in range(LANES):
            logs[choice, row] -= top[row]
        for row in range(LANES):
            probs[choice, row] /= total[row]


@jit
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
