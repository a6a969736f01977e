"""Matrix products for compiled code, written in LLVM's vectors so that they suit any CPU.

For a policy's narrow layers they are as fast as a BLAS, and their callers can keep a block of
rows in the cache from layer to layer. With `half`, the factors are rounded to bfloat16, two to a
float32's bits, and the sums stay float32. The sparse ones take bytes, and skip the zeros.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from forge.kernels.jit import jit

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_CPU = (get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
NARROW = 16 if "+avx512f" in _CPU else 8
"""The lanes of a vector. A product's width is a multiple of this."""
_VECTOR = ir.VectorType(ir.FloatType(), NARROW)
BLOCK = 96
"""Rows that are worked on together."""
HAS_BFLOAT16 = "+avx512bf16" in _CPU
HAS_AMX = "+amx-bf16" in _CPU
"""Intel's Xeons from Sapphire Rapids on. Only torch uses their matrix unit."""
# A tile's sums must fit the vector registers, and be enough to hide an addition's latency.
_WIDE, _WIDE_ROWS, _NARROW_ROWS = 64 if NARROW == 16 else 16, 6, 12
_CACHE_LINE = 16
_ROUNDING, _UPPER_HALF, _HALF_BITS = map(np.uint32, (0x8000, 0xFFFF0000, 16))
_LONG_ROW = 64
"""The width of a tile that has one row."""
_LOW_BITS, _HIGH_BITS = np.uint64(0x7F7F7F7F7F7F7F7F), np.uint64(0x8080808080808080)
_GATHER, _TOP_BYTE = np.uint64(0x0002040810204081), np.uint64(56)


def is_bfloat16_faster(compiled: bool) -> bool:
    """Whether this CPU gains from bfloat16, in these compiled products or in torch's."""
    return HAS_BFLOAT16 and (takes_half(True) or not compiled)


def takes_half(asked: bool) -> bool:
    """Whether products use bfloat16: not on a CPU with AMX, where that is slower."""
    return asked and not HAS_AMX


@jit
def set_product(
    result: np.ndarray, start: np.ndarray, left: np.ndarray, right: np.ndarray, half: bool
) -> None:
    """result [N, M] = start [N or 1, M] + left [N, K] @ right [K, M], which is `prepared`."""
    _set_tiles(result, start, _paired_columns(left) if half else left, right, half)


@jit
def add_transposed(result: np.ndarray, left: np.ndarray, right: np.ndarray, half: bool) -> None:
    """result [K, M] += the transpose of left [N, K] @ right [N, M]"""
    _set_tiles(result, result, prepared(left, half).T, prepared(right, half), half)


@jit
def add_rows(result: np.ndarray, matrix: np.ndarray) -> None:
    """result [1, M] += the sum of the rows of matrix [N, M]"""
    ones, width = np.ones((1, len(matrix)), np.float32), result.shape[1]
    for column in range(0, width - _LONG_ROW + 1, _LONG_ROW):
        _set_wide_row(result, result, ones, matrix, 0, column)
    for column in range(width - width % _LONG_ROW, width, NARROW):
        _set_narrow_row(result, result, ones, matrix, 0, column)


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
def prepared(matrix: np.ndarray, half: bool) -> np.ndarray:
    """A right factor for `set_product`. With `half`, each two rows are packed into one."""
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
    """A float32 matrix that starts at a cache line, since a vector across two loads slowly."""
    memory = np.empty(rows * columns + _CACHE_LINE, np.float32)
    start = _CACHE_LINE - np.int64(memory.ctypes.data) // 4 % _CACHE_LINE
    return memory[start : start + rows * columns].reshape(rows, columns)


@jit
def zeros(rows: int, columns: int) -> np.ndarray:
    matrix = empty(rows, columns)
    matrix.fill(0)
    return matrix


@jit
def transposed(matrix: np.ndarray) -> np.ndarray:
    """The transpose, padded with zeros to a multiple of NARROW columns."""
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
def _set_tiles(
    result: np.ndarray, start: np.ndarray, left: np.ndarray, right: np.ndarray, half: bool
) -> None:
    rows, width = result.shape
    for column in range(0, width - _WIDE + 1, _WIDE):
        for row in range(0, rows, _WIDE_ROWS):
            if half:
                _set_wide_pairs(result, start, left, right, row, column)
            else:
                _set_wide(result, start, left, right, row, column)
    for column in range(width - width % _WIDE, width, NARROW):
        for row in range(0, rows, _NARROW_ROWS):
            if half:
                _set_narrow_pairs(result, start, left, right, row, column)
            else:
                _set_narrow(result, start, left, right, row, column)


@jit
def _no_marks(left: np.ndarray) -> np.ndarray:
    """A bit for each entry, as bytes, with each row filled up to whole words."""
    return np.zeros((len(left), -(-left.shape[1] // 64) * 8), np.uint8)


@jit
def _add_marked(result: np.ndarray, left: np.ndarray, right: np.ndarray, marks: np.ndarray) -> None:
    """A word of marks at a time, so that its 64 rows of `right` stay in the nearest cache."""
    rows, width = result.shape
    for word in range(marks.shape[1]):
        for column in range(0, width - _LONG_ROW + 1, _LONG_ROW):
            for row in range(rows):
                _add_wide_row(result, left, right, marks[row, word], 64 * word, row, column)
        for column in range(width - width % _LONG_ROW, width, NARROW):
            for row in range(rows):
                _add_narrow_row(result, left, right, marks[row, word], 64 * word, row, column)


# The innermost loops, as LLVM's instructions


class _Matrix:
    """Gives pointers into a numba array of two dimensions."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self._kind = context, builder, kind
        self._array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self._array.shape)

    def at(self, *place: Any) -> Any:
        return cgutils.get_item_pointer(
            self._context, self._builder, self._kind, self._array, list(place)
        )

    def within(self, row: Any) -> Any:
        """That row, or the last one if it lies beyond."""
        last = self._builder.sub(self.shape[0], row.type(1))
        return self._builder.select(self._builder.icmp_signed("<", row, last), row, last)

    def vectors(self, row: Any, column: Any, width: int) -> list[Any]:
        """The `width` entries from (row, column) on."""
        columns = (self._builder.add(column, column.type(at)) for at in range(0, width, NARROW))
        return [self._builder.bitcast(self.at(row, at), _VECTOR.as_pointer()) for at in columns]


def _repeated(builder: Any, number: Any) -> Any:
    lone = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(lone, lone, ir.VectorType(ir.IntType(32), NARROW)(None))


def _multiply_add(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=["contract"]), flags=["contract"])


def _multiply_add_pairs(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Adds both products of each lane's pairs, in one instruction where the CPU has it."""
    words = ir.VectorType(ir.IntType(32), NARROW)
    left, right = builder.bitcast(left, words), builder.bitcast(right, words)
    if HAS_BFLOAT16:
        kind = ir.FunctionType(_VECTOR, [_VECTOR, words, words])
        dot = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512"
        )
        return builder.call(dot, [total, left, right])
    for widen, bits in (builder.shl, _HALF_BITS), (builder.and_, _UPPER_HALF):
        halves = (widen(pairs, words([int(bits)] * NARROW)) for pairs in (left, right))
        total = _multiply_add(builder, total, *(builder.bitcast(one, _VECTOR) for one in halves))
    return total


def _tile_setter(height: int, width: int, add_term: Any) -> Any:
    """An intrinsic for the dense product's `height` x `width` entries from (row, column) on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, start, left, right = (
            _Matrix(context, builder, kind, value)
            for kind, value in zip(signature.args[:4], values, strict=False)
        )
        (first_row, column), depth = values[4:], left.shape[1]
        # Past the last row, the tile works that row out again.
        rows = [left.within(builder.add(first_row, column.type(step))) for step in range(height)]
        places = [place for row in rows for place in result.vectors(row, column, width)]
        firsts = [one for row in rows for one in start.vectors(start.within(row), column, width)]
        sums = [cgutils.alloca_once_value(builder, builder.load(one, align=4)) for one in firsts]
        with cgutils.for_range(builder, depth) as loop:
            terms = [builder.load(at, align=4) for at in right.vectors(loop.index, column, width)]
            totals = iter(sums)
            for row in rows:
                factors = _repeated(builder, builder.load(left.at(row, loop.index)))
                for term, total in zip(terms, totals, strict=False):
                    builder.store(add_term(builder, builder.load(total), factors, term), total)
        for place, total in zip(places, sums, strict=True):
            builder.store(builder.load(total), place, align=4)

    def define(
        typing: Any, result: Any, start: Any, left: Any, right: Any, row: Any, column: Any
    ) -> Any:
        return types.void(result, start, left, right, types.intp, types.intp), emit

    return intrinsic(define)


def _row_adder(width: int) -> Any:
    """An intrinsic for the sparse product's `width` entries from (row, column) on.

    It adds the terms whose bits are set in `marks`, of which the lowest stands for term `first`.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, left, right = (
            _Matrix(context, builder, kind, value)
            for kind, value in zip(signature.args[:3], values, strict=False)
        )
        marks, first, row, column = values[3:]
        places = result.vectors(row, column, width)
        sums = [cgutils.alloca_once_value(builder, builder.load(one, align=4)) for one in places]
        waiting = cgutils.alloca_once_value(builder, marks)
        ask, visit, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(ask)
        with builder.goto_block(ask):
            bits = builder.load(waiting)
            builder.cbranch(builder.icmp_unsigned("!=", bits, bits.type(0)), visit, done)
        with builder.goto_block(visit):
            inner = builder.add(first, builder.cttz(bits, ir.IntType(1)(1)))
            factor = builder.uitofp(builder.load(left.at(row, inner)), _VECTOR.element)
            factors = _repeated(builder, factor)
            for place, total in zip(right.vectors(inner, column, width), sums, strict=True):
                term = builder.load(place, align=4)
                builder.store(_multiply_add(builder, builder.load(total), factors, term), total)
            builder.store(builder.and_(bits, builder.sub(bits, bits.type(1))), waiting)
            builder.branch(ask)
        builder.position_at_end(done)
        for place, total in zip(places, sums, strict=True):
            builder.store(builder.load(total), place, align=4)

    def define(
        typing: Any, result: Any, left: Any, right: Any, marks: Any, first: Any, row: Any, at: Any
    ) -> Any:
        return types.void(result, left, right, types.uint64, *[types.intp] * 3), emit

    return intrinsic(define)


_add_wide_row, _add_narrow_row = _row_adder(_LONG_ROW), _row_adder(NARROW)
_set_wide, _set_narrow, _set_wide_pairs, _set_narrow_pairs = (
    _tile_setter(*tile, add_term)
    for add_term in (_multiply_add, _multiply_add_pairs)
    for tile in ((_WIDE_ROWS, _WIDE), (_NARROW_ROWS, NARROW))
)
_set_wide_row, _set_narrow_row = (_tile_setter(1, w, _multiply_add) for w in (_LONG_ROW, NARROW))
