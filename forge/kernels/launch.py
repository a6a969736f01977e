"""Compile a kernel with numba-cuda, and launch it where torch's work goes."""

import warnings
from collections.abc import Callable
from typing import Any

import numba.cuda
import numpy as np
import torch

from forge.kernels import guard

cuda: Any = numba.cuda  # its annotations do not describe code in kernels
# numba-cuda 0.30 compiles nothing without this name, which NumPy 2.5 has dropped.
vars(np).setdefault("row_stack", np.vstack)


class Kernel:
    """It is compiled and loaded when it is made, so that a CUDA graph can record any launch.

    Arguments are integers and addresses. Given an array, numba might copy it or wait for it.
    """

    def __init__(self, function: Callable[..., None], signature: Any, device: torch.device) -> None:
        self._device = device
        self._launchers: dict[tuple[Any, ...], Any] = {}
        with torch.cuda.device(device):
            # numba takes the context that is current, and torch makes it so at its first call.
            torch.cuda.synchronize()
            self._kernel = cuda.jit(signature)(function)
        guard.LAUNCHING_ON.add(device)

    def __call__(self, blocks: int, threads: int | tuple[int, int], *arguments: Any) -> None:
        with torch.cuda.device(self._device):
            key = blocks, threads, torch.cuda.current_stream().cuda_stream
            if key not in self._launchers:
                stream = cuda.external_stream(key[2]) if key[2] else 0
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*Grid size")  # of small batches
                    self._launchers[key] = self._kernel[blocks, threads, stream]
            self._launchers[key](*arguments)
