"""Elementwise work of the default policies, compiled so that it runs in one pass over the CPU."""

import numpy as np

from forge.jit import jit

_HALF, _ONE, _TWO, _SATURATED = map(np.float32, (0.5, 1, 2, 10))
_VECTOR = 32


@jit
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction for x / 4, then the double-angle formula twice.

    It is within 3e-7 of tanh, and unlike a library call it lets the compiler use vectors.
    """
    x = (-_SATURATED if x < -_SATURATED else _SATURATED if x > _SATURATED else x) * np.float32(0.25)
    square = x * x
    above = x * (_ONE + square * (np.float32(105 / 945) + square * np.float32(1 / 945)))
    below = _ONE + square * (np.float32(420 / 945) + square * np.float32(15 / 945))
    above, below = _TWO * above * below, above * above + below * below
    return _TWO * above * below / (above * above + below * below)


@jit
def tanh(values: np.ndarray, result: np.ndarray) -> None:
    """Both are flat."""
    for at in range(len(values)):
        result[at] = _tanh(values[at])


@jit
def gru_step(
    inputs: np.ndarray, own: np.ndarray, state: np.ndarray, gates: np.ndarray, result: np.ndarray
) -> None:
    """The inputs' and the state's shares of the gates [N, 3, H], and states [N, H] -> `result`.

    `gates` [N, 3, H] gets the reset gate, the keep gate and the news, for `gru_step_back`.
    """
    width = state.shape[1]
    # Padded, because what is left over after the last whole vector is far slower.
    padded = -(-width // _VECTOR) * _VECTOR
    both, news = np.zeros(2 * padded, np.float32), np.zeros(padded, np.float32)
    reset, keep = both[:padded], both[padded:]
    for row in range(len(state)):
        for at in range(width):
            reset[at] = inputs[row, 0, at] + own[row, 0, at]
        for at in range(width):
            keep[at] = inputs[row, 1, at] + own[row, 1, at]
        for at in range(len(both)):
            both[at] = _HALF + _HALF * _tanh(_HALF * both[at])
        for at in range(width):
            news[at] = inputs[row, 2, at] + reset[at] * own[row, 2, at]
        for at in range(padded):
            news[at] = _tanh(news[at])
        for at in range(width):
            result[row, at] = news[at] + keep[at] * (state[row, at] - news[at])
        for gate, values in enumerate((reset, keep, news)):
            for at in range(width):
                gates[row, gate, at] = values[at]


@jit
def gru_step_back(
    slope: np.ndarray,
    own: np.ndarray,
    state: np.ndarray,
    gates: np.ndarray,
    by_inputs: np.ndarray,
    by_own: np.ndarray,
) -> None:
    """From the derivative by the result [N, H], fill those by `inputs` and `own` [N, 3, H].

    `slope` becomes the part of the derivative by `state` that does not pass through `own`.
    """
    width = state.shape[1]
    for row in range(len(state)):
        # Few arrays to a loop, or the compiler cannot rule out overlaps and uses no vectors.
        reset, keep, news, by = gates[row, 0], gates[row, 1], gates[row, 2], by_inputs[row]
        for at in range(width):
            by[2, at] = slope[row, at] * (_ONE - keep[at]) * (_ONE - news[at] * news[at])
        for at in range(width):
            by[1, at] = slope[row, at] * (state[row, at] - news[at]) * keep[at] * (_ONE - keep[at])
        for at in range(width):
            by[0, at] = by[2, at] * own[row, 2, at] * reset[at] * (_ONE - reset[at])
        for gate in range(2):
            for at in range(width):
                by_own[row, gate, at] = by[gate, at]
        for at in range(width):
            by_own[row, 2, at] = by[2, at] * reset[at]
        for at in range(width):
            slope[row, at] *= keep[at]
