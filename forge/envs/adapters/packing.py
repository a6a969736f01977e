"""A world's state as a flat table of numeric arrays, exactly and without pickle."""

import json
from typing import Any

import numpy as np

from forge.config.codec import Codec
from forge.envs.adapters.actions import DiscreteAction
from forge.errors import EnvError
from forge.spaces import Table

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
# Types are matched exactly, because a subclass would come back as its base.
_PLAIN = {type(None), bool, int, float, str, np.str_, list, tuple, dict, np.ndarray}


def pack(value: Any) -> Table:
    """Copies of the arrays in `value`, and the rest as JSON bytes under the key "tree"."""
    table: Table = {}
    tree = json.dumps(_State(table).write(value))
    table["tree"] = np.frombuffer(tree.encode(), np.uint8)
    return {name: array.copy() for name, array in table.items()}


def unpack(table: Table) -> Any:
    """A fresh copy of the value that was packed, with the same types."""
    table = {name: np.array(array) for name, array in table.items()}
    try:
        return _State(table).read(json.loads(table["tree"].tobytes()))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError):
        raise EnvError("The state is damaged, or comes from another environment.") from None


class _State(Codec):
    def write(self, value: Any, where: str = "") -> Any:
        if type(value) not in _PLAIN:
            return self.write_other(value, where)
        if type(value) is dict and not _PLAIN.issuperset(map(type, value)):
            return {"$items": self.write([list(pair) for pair in value.items()], where)}
        return super().write(value, where)

    def write_other(self, value: Any, where: str) -> Any:
        kind = type(value)
        if kind is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
            return {"$generator": self.write(value.bit_generator.state, where)}
        if kind is DiscreteAction:
            return {"$action": int(value)}
        if kind is bytes:
            return {"$bytes": self.write(np.frombuffer(value, np.uint8), where)}
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return {"$scalar": self.write(np.array(value), where)}
        found = f"an array of {value.dtype}" if kind is np.ndarray else f"a {kind.__name__}"
        raise EnvError(
            f"The state holds {found}, which cannot be saved. Use numeric arrays, numbers, "
            "text, numpy Generators, and dicts, lists or tuples of them."
        )

    def read_object(self, node: dict[str, Any]) -> Any:
        match node:
            case {"$scalar": array}:
                return self.read(array)[()]
            case {"$action": number}:
                return DiscreteAction(number)
            case {"$bytes": array}:
                return self.read(array).tobytes()
            case {"$generator": saved}:
                state = self.read(saved)
                if state["bit_generator"] not in _BIT_GENERATORS:
                    raise ValueError
                bits = getattr(np.random, state["bit_generator"])(0)
                bits.state = state
                return np.random.Generator(bits)
        return super().read_object(node)
