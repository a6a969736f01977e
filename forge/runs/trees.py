"""A checkpoint's part as a safetensors file: its arrays, and the rest in the header's `tree`."""

import json
from typing import Any

import safetensors.numpy

from forge.config.codec import Codec
from forge.spaces import Table


class _Part(Codec):
    """Tuples come back as lists, and keys are text."""

    def write(self, value: Any, where: str = "") -> Any:
        if not isinstance(value, dict):
            return super().write(list(value) if isinstance(value, tuple) else value, where)
        if not all(isinstance(key, str) for key in value):
            return self.write_other(value, where)
        plain = {key: self.write(item, f"{where}/{key}") for key, item in value.items()}
        return {"$dict": plain} if any(key.startswith("$") for key in value) else plain


def to_json(tree: Any, arrays: Table | None = None) -> Any:
    return _Part(arrays).write(tree)


def from_json(outline: Any, arrays: Table) -> Any:
    return _Part(arrays).read(outline)


def to_bytes(tree: Any) -> bytes:
    arrays: Table = {}
    outline = json.dumps(to_json(tree, arrays), allow_nan=False)
    return safetensors.numpy.save(arrays, metadata={"tree": outline})


def from_bytes(data: bytes) -> Any:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return from_json(json.loads(header["__metadata__"]["tree"]), safetensors.numpy.load(data))
