"""A tanh layer that is compiled for large batches on the CPU, where torch's own is slow."""

from typing import Any

import torch
from torch import Tensor, nn

from forge.models import kernels

_FEWEST_ELEMENTS = 8192


def is_worth_compiling(tensor: Tensor, types: tuple[torch.dtype, ...] = (torch.float32,)) -> bool:
    """Whether a kernel can take it, and saves more than the call costs."""
    # Tracing and torch.func would not see what happens to the arrays.
    watched = (
        torch.jit.is_tracing()
        or torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
    )
    plain = not watched and tensor.is_cpu and tensor.dtype in types
    return plain and tensor.numel() >= _FEWEST_ELEMENTS


class Tanh(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return _Compiled.apply(values) if is_worth_compiling(values) else values.tanh()


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        result = values.new_empty(values.shape)
        kernels.tanh(values.detach().numpy().ravel(), result.numpy().ravel())
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, outer: Tensor) -> Tensor:  # type: ignore[override]
        return torch.ops.aten.tanh_backward(outer, *context.saved_tensors)
