"""PPO's terms, as pure functions of tensors [N]."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The policy loss. Where the ratio is 1, its gradient is the plain policy gradient."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def value_error(value: Tensor, target: Tensor, scale: float) -> Tensor:
    """Half the mean squared error, in units of `scale`."""
    return torch.nn.functional.mse_loss(value, target) * (0.5 / scale**2)


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased, non-negative estimate of KL(old, new) from the old policy's samples."""
    return (log_ratio.expm1() - log_ratio).mean()


def clip_fraction(ratio: Tensor, clip: float) -> Tensor:
    return ((ratio - 1).abs() > clip).float().mean()
