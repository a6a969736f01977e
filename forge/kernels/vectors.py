"""What the matrix products share of LLVM's instructions."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

NARROW = 16
"""The lanes of a vector. A product's width is a multiple of this."""
VECTOR = ir.VectorType(ir.FloatType(), NARROW)


class Matrix:
    """Gives pointers into a numba array of two dimensions."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self._kind = context, builder, kind
        self._array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self._array.shape)

    def at(self, *place: Any) -> Any:
        return cgutils.get_item_pointer(
            self._context, self._builder, self._kind, self._array, list(place)
        )

    def vectors(self, row: Any, column: Any, width: int) -> list[Any]:
        """The `width` entries from (row, column) on."""
        columns = (self._builder.add(column, column.type(at)) for at in range(0, width, NARROW))
        return [self._builder.bitcast(self.at(row, at), VECTOR.as_pointer()) for at in columns]


def repeated(builder: Any, number: Any) -> Any:
    lone = builder.insert_element(VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(lone, lone, ir.VectorType(ir.IntType(32), NARROW)(None))


def multiply_add(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=["contract"]), flags=["contract"])
