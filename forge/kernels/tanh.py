"""tanh for compiled code."""

import numpy as np

from forge.kernels.jit import jit_fused

_ONE, _TWO, _SATURATED = map(np.float32, (1, 2, 10))


@jit_fused
def tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction for x / 4, then the double-angle formula twice.

    It is within 3e-7 of tanh, and unlike a library call it lets the compiler use vectors.
    """
    x = (-_SATURATED if x < -_SATURATED else _SATURATED if x > _SATURATED else x) * np.float32(0.25)
    square = x * x
    above = x * (_ONE + square * (np.float32(105 / 945) + square * np.float32(1 / 945)))
    below = _ONE + square * (np.float32(420 / 945) + square * np.float32(15 / 945))
    above, below = _TWO * above * below, above * above + below * below
    return _TWO * above * below / (above * above + below * below)
