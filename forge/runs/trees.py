"""Nested dicts and lists of arrays and JSON values, as safetensors bytes and back.

The arrays are the file's tensors, and the rest is strict JSON in the header's `tree` entry.
"""

import json
import math
from typing import Any

import numpy as np
import safetensors.numpy

Arrays = dict[str, np.ndarray]


def to_bytes(tree: Any) -> bytes:
    arrays: Arrays = {}
    outline = json.dumps(to_json(tree, arrays), allow_nan=False)
    return safetensors.numpy.save(arrays, metadata={"tree": outline})


def from_bytes(data: bytes) -> Any:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return from_json(json.loads(header["__metadata__"]["tree"]), safetensors.numpy.load(data))


def to_json(tree: Any, arrays: Arrays | None = None, where: str = "") -> Any:
    """The tree as strict JSON. Its arrays move to `arrays`, named by their place in it."""
    if isinstance(tree, np.ndarray) and tree.dtype.kind in "biuf" and arrays is not None:
        while where in arrays:  # keys may contain slashes themselves
            where += "'"
        arrays[where] = np.require(tree, tree.dtype.newbyteorder("<"), "C")
        return {"$array": where}
    if isinstance(tree, dict) and all(isinstance(key, str) for key in tree):
        plain = {key: to_json(value, arrays, f"{where}/{key}") for key, value in tree.items()}
        return {"$dict": plain} if any(key.startswith("$") for key in tree) else plain
    if isinstance(tree, list | tuple):
        return [to_json(value, arrays, f"{where}/{index}") for index, value in enumerate(tree)]
    if isinstance(tree, np.generic):
        tree = tree.item()
    if isinstance(tree, float) and not math.isfinite(tree):
        return {"$float": str(tree)}
    if tree is None or isinstance(tree, str | int | float):
        return tree
    raise TypeError(
        f"Cannot save the {type(tree).__name__} at '{where}'. A checkpoint's parts hold numeric "
        "arrays, JSON values, lists and dicts with text keys; its meta holds no arrays."
    )


def from_json(outline: Any, arrays: Arrays) -> Any:
    if isinstance(outline, list):
        return [from_json(value, arrays) for value in outline]
    if not isinstance(outline, dict):
        return outline
    if "$array" in outline:
        return np.require(arrays[outline["$array"]], requirements="W")
    if "$float" in outline:
        return float(outline["$float"])
    return {key: from_json(value, arrays) for key, value in outline.get("$dict", outline).items()}
