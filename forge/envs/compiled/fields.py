"""The attributes of `w`, the one world that a rule sees, and where they lie in memory."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Role = Literal["constant", "state", "output", "sight"]


@dataclass(frozen=True)
class Field:
    """`array` holds one block of `shape` for each world, or for a constant one for all."""

    array: np.ndarray
    shape: tuple[int, ...]
    role: Role
    dtype: np.dtype

    def of(self, world: int) -> np.ndarray:
        """One world's block, as a view."""
        start, size = world * self.stride, math.prod(self.shape) * self.dtype.itemsize
        return np.ndarray(self.shape, self.dtype, self.bytes[start : start + size])

    @property
    def bytes(self) -> np.ndarray:
        return self.array.reshape(-1).view(np.uint8)

    @property
    def stride(self) -> int:
        """Bytes from one world to the next."""
        return 0 if self.role == "constant" else math.prod(self.shape) * self.dtype.itemsize


Fields = dict[str, "Field | Fields | tuple[Field, ...]"]
"""By attribute. A nested dict is a further dot, as in `w.obs.tiles`."""


class Entry(NamedTuple):
    """What compiled code knows of a field. From `start` on, a table has its address, its
    stride and its shape, so that other sizes and settings need no compiling."""

    start: int
    dtype: np.dtype
    ndim: int
    role: Role


Entries = dict[str, "Entry | Entries | tuple[Entry, ...]"]


def tabulate(
    fields: Fields, used: Collection[str], address_of: Callable[[np.ndarray], int]
) -> tuple[Entries, np.ndarray]:
    """The entries of the `used` attributes, and their table of int64."""
    table: list[int] = []

    def enter(field: Field) -> Entry:
        entry = Entry(len(table), field.dtype, len(field.shape), field.role)
        table.extend((address_of(field.array), field.stride, *field.shape))
        return entry

    def enter_all(fields: Fields) -> Entries:
        entries: Entries = {}
        for name in sorted(name for name in fields if name in used):
            found = fields[name]
            if isinstance(found, dict):
                entries[name] = enter_all(found)
            else:
                entries[name] = enter(found) if isinstance(found, Field) else (*map(enter, found),)
        return entries

    return enter_all(fields), np.array(table, np.int64)


def every_field(fields: Fields) -> list[Field]:
    found: list[Field] = []
    for one in fields.values():
        if isinstance(one, dict):
            found += every_field(one)
        else:
            found += [one] if isinstance(one, Field) else one
    return found


def every_name(fields: Fields) -> list[str]:
    nested = (name for one in fields.values() if isinstance(one, dict) for name in every_name(one))
    return [*fields, *nested]


def may_write(role: Role, looking: bool) -> bool:
    """Observing leaves the state alone: it runs again after `set_state`, and in parallel.

    It starts from blank sights, so what a tick wrote there would be lost.
    """
    return role == "output" or role == ("sight" if looking else "state")
