"""A matrix product for compiled code, written in LLVM's vectors so that it suits any CPU.

For a policy's narrow layers it is as fast as a BLAS can be, and its callers can keep a block of
rows in the cache from layer to layer. With `half`, the factors are rounded to bfloat16, two to a
float32's bits, and the sums stay float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from forge.kernels.jit import jit
from forge.kernels.vectors import NARROW, VECTOR, Matrix, multiply_add, repeated

BLOCK = 96
"""Rows that are worked on together."""
_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_CPU = (get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
HAS_BFLOAT16 = "+avx512bf16" in _CPU
HAS_AMX = "+amx-bf16" in _CPU
"""Intel's Xeons from Sapphire Rapids on. Only torch uses their matrix unit."""
_ROWS = 6
_WIDE = 64 if "+avx512f" in _CPU else NARROW  # a tile's sums must fit the vector registers
_ROUNDING, _UPPER_HALF, _HALF_BITS = map(np.uint32, (0x8000, 0xFFFF0000, 16))


def takes_half(asked: bool) -> bool:
    """Never beside AMX, where the vectors take half as long again for bfloat16 as for float32."""
    return asked and not HAS_AMX


@jit
def add_product(result: np.ndarray, left: np.ndarray, right: np.ndarray, half: bool) -> None:
    """result [N, M] += left [N, K] @ right [K, M]. `right` comes through `prepared`."""
    _add_tiles(result, _paired_columns(left) if half else left, right, half)


@jit
def add_transposed(result: np.ndarray, left: np.ndarray, right: np.ndarray, half: bool) -> None:
    """result [K, M] += the transpose of left [N, K] @ right [N, M]"""
    _add_tiles(result, prepared(left, half).T, prepared(right, half), half)


@jit
def prepared(matrix: np.ndarray, half: bool) -> np.ndarray:
    """With `half`, each two rows become one."""
    if not half:
        return matrix
    result = empty(-(-len(matrix) // 2), matrix.shape[1])
    bits, pairs = matrix.view(np.uint32), result.view(np.uint32)
    for row in range(len(matrix) // 2):
        first, second, both = bits[2 * row], bits[2 * row + 1], pairs[row]
        for at in range(len(both)):
            both[at] = _pair(first[at], second[at])
    for at in range(matrix.shape[1] * (len(matrix) % 2)):
        pairs[-1, at] = _pair(bits[-1, at], np.uint32(0))
    return result


@jit
def empty(rows: int, columns: int) -> np.ndarray:
    """It starts at a cache line, since a vector that spans two loads far more slowly."""
    memory = np.empty(rows * columns + NARROW, np.float32)
    start = NARROW - np.int64(memory.ctypes.data) // 4 % NARROW
    return memory[start : start + rows * columns].reshape(rows, columns)


@jit
def zeros(rows: int, columns: int) -> np.ndarray:
    matrix = empty(rows, columns)
    matrix.fill(0)
    return matrix


@jit
def transposed(matrix: np.ndarray) -> np.ndarray:
    """With zeros for further columns, up to a multiple of NARROW."""
    result = zeros(matrix.shape[1], -(-len(matrix) // NARROW) * NARROW)
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            result[column, row] = matrix[row, column]
    return result


@jit
def _paired_columns(matrix: np.ndarray) -> np.ndarray:
    rows, width = matrix.shape
    result = empty(rows, -(-width // 2))
    bits, pairs = matrix.view(np.uint32), result.view(np.uint32)
    for row in range(rows):
        for at in range(np.uint64(width // 2)):
            pairs[row, at] = _pair(bits[row, at + at], bits[row, at + at + np.uint64(1)])
        if width % 2:
            pairs[row, -1] = _pair(bits[row, -1], np.uint32(0))
    return result


@jit
def _pair(first: np.uint32, second: np.uint32) -> np.uint32:
    low, high = np.uint32(first + _ROUNDING), np.uint32(second + _ROUNDING)
    return np.uint32(low >> _HALF_BITS | high & _UPPER_HALF)


@jit
def _add_tiles(result: np.ndarray, left: np.ndarray, right: np.ndarray, half: bool) -> None:
    rows, width = result.shape
    for column in range(0, width - _WIDE + 1, _WIDE):
        for row in range(0, rows, _ROWS):
            if half:
                _add_wide_pairs(result, left, right, row, column)
            else:
                _add_wide(result, left, right, row, column)
    for column in range(width - width % _WIDE, width, NARROW):
        for row in range(0, rows, _ROWS):
            if half:
                _add_narrow_pairs(result, left, right, row, column)
            else:
                _add_narrow(result, left, right, row, column)


def _multiply_add_pairs(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Adds both products of each lane's pairs, in one instruction where the CPU has it."""
    words = ir.VectorType(ir.IntType(32), NARROW)
    left, right = builder.bitcast(left, words), builder.bitcast(right, words)
    if HAS_BFLOAT16:
        kind = ir.FunctionType(VECTOR, [VECTOR, words, words])
        dot = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512"
        )
        return builder.call(dot, [total, left, right])
    for widen, bits in (builder.shl, _HALF_BITS), (builder.and_, _UPPER_HALF):
        halves = (widen(pairs, words([int(bits)] * NARROW)) for pairs in (left, right))
        total = multiply_add(builder, total, *(builder.bitcast(one, VECTOR) for one in halves))
    return total


def _tile_adder(width: int, add_term: Any) -> Any:
    """The product for the `_ROWS` x `width` entries of the result from (row, column) on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, left, right = (
            Matrix(context, builder, kind, value)
            for kind, value in zip(signature.args[:3], values, strict=False)
        )
        (first_row, column), (height, depth) = values[3:], left.shape
        # Past the last row, the tile works that row out again.
        last = builder.sub(height, height.type(1))
        rows = [builder.add(first_row, height.type(step)) for step in range(_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        places = [place for row in rows for place in result.vectors(row, column, width)]
        sums = [cgutils.alloca_once_value(builder, builder.load(one, align=4)) for one in places]
        with cgutils.for_range(builder, depth) as loop:
            terms = [builder.load(at, align=4) for at in right.vectors(loop.index, column, width)]
            totals = iter(sums)
            for row in rows:
                factors = repeated(builder, builder.load(left.at(row, loop.index)))
                for term, total in zip(terms, totals, strict=False):
                    builder.store(add_term(builder, builder.load(total), factors, term), total)
        for place, total in zip(places, sums, strict=True):
            builder.store(builder.load(total), place, align=4)

    def define(typing: Any, result: Any, left: Any, right: Any, row: Any, column: Any) -> Any:
        return types.void(result, left, right, types.intp, types.intp), emit

    return intrinsic(define)


_add_wide, _add_narrow = (_tile_adder(width, multiply_add) for width in (_WIDE, NARROW))
_add_wide_pairs, _add_narrow_pairs = (_tile_adder(w, _multiply_add_pairs) for w in (_WIDE, NARROW))
