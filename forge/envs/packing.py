"""Nested values as a flat table of numeric arrays, exactly and without pickle."""

import json
from typing import Any

import numpy as np

from forge.errors import EnvError
from forge.spaces import Table

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def pack(value: Any) -> Table:
    """Copies of the arrays in `value`, and the rest as JSON bytes under the key "structure"."""
    table: Table = {}
    structure = json.dumps(_pack(value, table))
    table["structure"] = np.frombuffer(structure.encode(), np.uint8).copy()
    return table


def unpack(table: Table) -> Any:
    """A fresh copy of the value that was packed, with the same types."""
    try:
        return _unpack(json.loads(np.asarray(table["structure"]).tobytes()), table)
    except (KeyError, IndexError, TypeError, ValueError):
        raise EnvError("The state is damaged, or comes from another environment.") from None


def _pack(value: Any, table: Table) -> Any:
    # Types are matched exactly, because a subclass would come back as its base.
    kind = type(value)
    if value is None or kind in (bool, int, float, str, np.str_):
        return value
    if kind in (list, tuple):
        return [kind.__name__, [_pack(item, table) for item in value]]
    if kind is dict:
        return ["dict", [[_pack(key, table), _pack(item, table)] for key, item in value.items()]]
    if kind is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
        return ["generator", _pack(value.bit_generator.state, table)]
    if kind is bytes:
        return ["bytes", _pack(np.frombuffer(value, np.uint8), table)]
    is_array = kind is np.ndarray or isinstance(value, np.generic)
    if is_array and value.dtype.kind in "fiub":
        key = f"array{len(table)}"
        # At least one dimension, which every file format keeps.
        table[key] = np.array(value, order="C", ndmin=1)
        return ["array" if kind is np.ndarray else "scalar", [key, value.shape]]
    found = f"an array of {value.dtype}" if is_array else f"a {kind.__name__}"
    raise EnvError(
        f"The state holds {found}, which cannot be saved. Use numeric arrays, numbers, "
        "text, numpy Generators, and dicts, lists or tuples of them."
    )


def _unpack(node: Any, table: Table) -> Any:
    if not isinstance(node, list):
        return node
    kind, content = node
    if kind in ("list", "tuple"):
        items = [_unpack(item, table) for item in content]
        return items if kind == "list" else tuple(items)
    if kind == "dict":
        return {_unpack(key, table): _unpack(item, table) for key, item in content}
    if kind == "bytes":
        return _unpack(content, table).tobytes()
    if kind == "generator":
        state = _unpack(content, table)
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise ValueError
        bits = getattr(np.random, state["bit_generator"])(0)
        bits.state = state
        return np.random.Generator(bits)
    array = np.array(table[content[0]]).reshape(content[1])
    return array if kind == "array" else array[()]
