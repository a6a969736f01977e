"""The one test of whether a compiled stand-in may take torch's place."""

import torch
from torch import Tensor

LAUNCHING_ON: set[torch.device] = set()
"""The cards on which numba-cuda is at work already, since a compiled world was put there."""


def can_compile(tensor: Tensor) -> bool:
    """Whether `tensor` is on the CPU, and nothing records its use.

    Tracing, compiling, export, dispatch modes and torch.func would not see what its array meets.
    """
    return not _watched() and tensor.is_cpu


def can_multiply(features: Tensor) -> bool:
    """As `can_compile`, for a matrix product. On several threads torch's is the faster."""
    is_matrix = features.dim() == 2 and features.dtype == torch.float32
    return can_compile(features) and is_matrix and torch.get_num_threads() == 1


def can_launch(tensor: Tensor) -> bool:
    """As `can_compile`, for a stand-in on CUDA."""
    return not _watched() and tensor.device in LAUNCHING_ON


def _watched() -> bool:
    return bool(
        torch.compiler.is_compiling()  # also true during export
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    )
