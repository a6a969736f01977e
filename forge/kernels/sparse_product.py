"""A matrix product whose left factor is bytes, most of them zero. It visits only the others."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from forge.kernels.jit import jit
from forge.kernels.vectors import NARROW, VECTOR, Matrix, multiply_add, repeated

_WIDE = 64
_LOW_BITS, _HIGH_BITS = np.uint64(0x7F7F7F7F7F7F7F7F), np.uint64(0x8080808080808080)
_GATHER, _TOP_BYTE = np.uint64(0x0002040810204081), np.uint64(56)


@jit
def add_sparse(result: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """result [N, M] += left [N, K] @ right [K, M], where K is a multiple of 8."""
    words = left.view(np.uint64)
    marks = _no_marks(left)
    for row in range(len(words)):
        for at in range(words.shape[1]):
            word = words[row, at]
            high_if_any = ((word & _LOW_BITS) + _LOW_BITS | word) & _HIGH_BITS
            marks[row, at] = high_if_any * _GATHER >> _TOP_BYTE
    _add_marked(result, left, right, marks.view(np.uint64))


@jit
def add_sparse_transposed(result: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """result [K, M] += the transpose of left [N, K] @ right [N, M]"""
    marks, eight = _no_marks(left.T), np.empty(left.shape[1], np.uint8)
    for first in range(0, len(left), 8):
        eight.fill(0)
        for row in range(first, min(first + 8, len(left))):
            bit = np.uint8(1 << row - first)
            for at in range(len(eight)):
                eight[at] |= bit if left[row, at] else np.uint8(0)
        for at in range(len(eight)):
            marks[at, np.uint64(first // 8)] = eight[at]
    _add_marked(result, left.T, right, marks.view(np.uint64))


@jit
def _no_marks(left: np.ndarray) -> np.ndarray:
    """A bit for each entry, as bytes, with each row filled up to whole words."""
    return np.zeros((len(left), -(-left.shape[1] // 64) * 8), np.uint8)


@jit
def _add_marked(result: np.ndarray, left: np.ndarray, right: np.ndarray, marks: np.ndarray) -> None:
    rows, width = result.shape
    for column in range(0, width - _WIDE + 1, _WIDE):
        for row in range(rows):
            _add_wide(result, left, right, marks, row, column)
    for column in range(width - width % _WIDE, width, NARROW):
        for row in range(rows):
            _add_narrow(result, left, right, marks, row, column)


def _row_adder(width: int) -> Any:
    """The product for `width` entries of the result from (row, column) on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, left, right, marks = (
            Matrix(context, builder, kind, value)
            for kind, value in zip(signature.args[:4], values, strict=False)
        )
        row, column = values[4:]
        places = result.vectors(row, column, width)
        sums = [cgutils.alloca_once_value(builder, builder.load(one, align=4)) for one in places]
        with cgutils.for_range(builder, marks.shape[1]) as words:
            first = builder.mul(words.index, row.type(64))
            waiting = cgutils.alloca_once_value(builder, builder.load(marks.at(row, words.index)))
            ask, visit, done = (builder.append_basic_block() for _ in range(3))
            builder.branch(ask)
            with builder.goto_block(ask):
                bits = builder.load(waiting)
                builder.cbranch(builder.icmp_unsigned("!=", bits, bits.type(0)), visit, done)
            with builder.goto_block(visit):
                inner = builder.add(first, builder.cttz(bits, ir.IntType(1)(1)))
                factor = builder.uitofp(builder.load(left.at(row, inner)), VECTOR.element)
                factors = repeated(builder, factor)
                for place, total in zip(right.vectors(inner, column, width), sums, strict=True):
                    term = builder.load(place, align=4)
                    builder.store(multiply_add(builder, builder.load(total), factors, term), total)
                builder.store(builder.and_(bits, builder.sub(bits, bits.type(1))), waiting)
                builder.branch(ask)
            builder.position_at_end(done)
        for place, total in zip(places, sums, strict=True):
            builder.store(builder.load(total), place, align=4)

    def define(
        typing: Any, result: Any, left: Any, right: Any, marks: Any, row: Any, column: Any
    ) -> Any:
        return types.void(result, left, right, marks, types.intp, types.intp), emit

    return intrinsic(define)


_add_wide, _add_narrow = _row_adder(_WIDE), _row_adder(NARROW)
