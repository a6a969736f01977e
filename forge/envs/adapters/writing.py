"""Copy a game's observations into arrays: quickly where they are plain, and never lossily."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forge.errors import EnvError
from forge.spaces import Layout, Leaf, Table

Write = Callable[[int, Any], None]
"""Takes a row, and a value of the space."""
_DARKEST = 2
_DTYPES = [np.dtype(code) for code in "?bBhHiIlLqQefd"]
_INTEGERS = {int, *(dtype.type for dtype in _DTYPES if dtype.kind in "iu")}


def writers(layouts: Sequence[Layout], tables: Sequence[Table], exact: bool) -> list[Write]:
    """A `Layout.write` for each team. With `exact`, it refuses a value that a cast would change."""
    found = []
    for layout, table in zip(layouts, tables, strict=True):
        parts = [_leaf_writer(leaf, table[leaf.key], exact) for leaf in layout.leaves]
        found.append(parts[0] if len(parts) == 1 else functools.partial(_write_all, parts))
    return found


def loss_in_cast(leaf: Leaf, array: np.ndarray) -> str | None:
    """A complaint, with the fix, if the leaf's integers cannot hold an array. Else None."""
    if leaf.dtype.kind == "f" or np.can_cast(array.dtype, leaf.dtype):
        return None
    # Shades of grey lose nothing that matters, unless they were scaled to 0..1.
    is_picture = leaf.dtype == np.uint8 and array.ndim > 1 and (leaf.high == 255).all()
    if is_picture and array.min() >= 0 and _DARKEST < array.max() < 256:
        return None
    with np.errstate(invalid="ignore"):
        changed = array.astype(leaf.dtype) != array
    if not changed.any():
        return None
    value = array[changed].flat[0]
    harm = "loses its fractions" if value % 1 else "does not fit in it"
    fix = "Round the values" if leaf.categorical else "Give the Box the dtype float32"
    return (
        f"key '{leaf.key}' has dtype {array.dtype}, not {leaf.dtype}, and {harm} "
        f"(it holds {value:g}). {fix}"
    )


def _write_all(parts: list[Write], row: int, value: Any) -> None:
    for write in parts:
        write(row, value)


def _leaf_writer(leaf: Leaf, stored: np.ndarray, exact: bool) -> Write:
    path, shape = leaf.path, leaf.shape
    checked = functools.partial(_write_checked, leaf, stored, exact)
    safe = {one for one in _DTYPES if leaf.dtype.kind == "f" or np.can_cast(one, leaf.dtype)}

    def write_box(row: int, value: Any) -> None:
        part = _at(value, path) if path else value
        if type(part) is np.ndarray and part.shape == shape and part.dtype in safe:
            stored[row] = part
        else:
            checked(row, value)

    if not leaf.categorical:
        return write_box
    if shape:
        return checked
    low, high = int(leaf.low), int(leaf.high)

    def write_choice(row: int, value: Any) -> None:
        part = _at(value, path) if path else value
        if type(part) in _INTEGERS and low <= part <= high:
            stored[row] = part
        else:
            checked(row, value)

    return write_choice


def _at(value: Any, path: tuple[Any, ...]) -> Any:
    try:
        for step in path:
            value = value[step]
    except (KeyError, IndexError, TypeError, ValueError):
        return None
    return value


def _write_checked(leaf: Leaf, stored: np.ndarray, exact: bool, row: int, value: Any) -> None:
    array = leaf.take(value)
    if exact and (loss := loss_in_cast(leaf, array)):
        raise EnvError(loss)
    stored[row] = array
