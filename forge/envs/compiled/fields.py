"""The attributes of `w`, the one world that a rule sees, and the table of their addresses."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

Role = Literal["constant", "state", "scratch", "shown"]


class Field(NamedTuple):
    """An attribute of `w`. `array` is [worlds, ...], except for a constant, which all share."""

    array: np.ndarray
    role: Role

    def of(self, world: int) -> np.ndarray:
        """One world's part, as a view."""
        return self.array if self.role == "constant" else self.array[world, ...]


class Entry(NamedTuple):
    """What compiled code knows of a field. From `start` on, a table has its address, its bytes
    per world and its shape, so that other sizes and settings need no compiling."""

    start: int
    dtype: np.dtype
    ndim: int
    role: Role


Fields = dict[str, Any]
"""A `Field` for each attribute, or more `Fields` for a further dot, as in `w.obs.tiles`."""
Entries = dict[str, Any]
"""The same tree with an `Entry` for each field."""


def tabulate(
    fields: Fields, used: Collection[str], address_of: Callable[[np.ndarray], int]
) -> tuple[Entries, np.ndarray]:
    """The entries of the `used` attributes, and `episodes`' `table` and `final`, int64 [2, n]."""
    table: list[int] = []

    def enter(found: Field | Fields) -> Any:
        if isinstance(found, dict):
            return {name: enter(one) for name, one in found.items()}
        start, part = len(table), found.of(0)
        table.extend((address_of(found.array), part.nbytes, *part.shape))
        return Entry(start, part.dtype, part.ndim, found.role)

    names, final = sorted(name for name in fields if name in used), for_final_look(fields)
    entries = enter({name: fields[name] for name in names})
    enter({name: final[name] for name in names})
    return entries, np.array(table, np.int64).reshape(2, -1)


def for_final_look(fields: Fields) -> Fields:
    """The fields for an episode's last observation, which goes to `final_obs`."""
    return fields | fields["forge_final"]


def leaves(tree: Mapping[str, Any]) -> Iterator[Any]:
    """Every `Field` or `Entry`, at any depth."""
    for one in tree.values():
        yield from leaves(one) if isinstance(one, dict) else [one]


def may_write(role: Role, looking: bool) -> bool:
    """Whether a rule may change a field. `looking` is true in `survey` and `observe`.

    Those leave the state alone, since they run again after `set_state`, and in parallel. What is
    shown is blanked before they run, so what a tick wrote there would be lost.
    """
    return role == "scratch" or role == ("shown" if looking else "state")
