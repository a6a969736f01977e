"""The observation filter in one pass."""

import numpy as np
import torch
from torch import Tensor

from forge.kernels.jit import jit


def compiled_standardise(samples: Tensor, mean: Tensor, gain: Tensor, limit: float) -> Tensor:
    arrays = samples.float().numpy(), mean.numpy(), gain.numpy()
    return torch.from_numpy(standardise_array(*arrays, limit))


def standardise_array(
    samples: np.ndarray, mean: np.ndarray, gain: np.ndarray, limit: float
) -> np.ndarray:
    given = samples.astype(np.float32, copy=False).reshape(-1, mean.size)
    _fill(given, result := np.empty(given.shape, np.float32), mean.ravel(), gain.ravel(), limit)
    return result.reshape(samples.shape)


@jit
def _fill(
    samples: np.ndarray, result: np.ndarray, mean: np.ndarray, gain: np.ndarray, limit: float
) -> None:
    top = np.float32(limit)
    for row in range(len(samples)):
        for at in range(len(mean)):
            value = (samples[row, at] - mean[at]) * gain[at]
            result[row, at] = -top if value < -top else top if value > top else value
