"""Compile a function with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from forge.kernels.cache import keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Compile on first use, with a disk cache wherever a cache folder is writable."""
    compiled = numba.njit(error_model="numpy")(function)
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        keep_on_disk(compiled, function.__code__.co_filename)
    return cast(Function, compiled)
