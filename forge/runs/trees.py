"""A checkpoint's part as a safetensors file: its arrays, and the rest in the header's `tree`."""

import dataclasses
import json
import sys
from typing import Any

import safetensors.numpy

from forge.config.codec import Codec
from forge.spaces import Table


class _Part(Codec):
    """Tuples come back as lists, and keys are text. A tensor is saved as its bytes, since numpy
    lacks some of torch's types."""

    def write(self, value: Any, where: str = "") -> Any:
        if not isinstance(value, dict):
            return super().write(list(value) if isinstance(value, tuple) else value, where)
        if not all(isinstance(key, str) for key in value):
            return self.write_other(value, where)
        plain = {key: self.write(item, f"{where}/{key}") for key, item in value.items()}
        return {"$dict": plain} if any(key.startswith("$") for key in value) else plain

    def write_other(self, value: Any, where: str) -> Any:
        torch = sys.modules.get("torch")  # it is slow to load, and has been if there are tensors
        if torch is None or not isinstance(value, torch.Tensor):
            return super().write_other(value, where)
        if value.layout != torch.strided or value.is_quantized or value.is_nested or value.is_meta:
            return super().write_other(value, where)
        dense = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(value.detach())
        return {
            "$tensor": self.write(dense.reshape(-1).view(torch.uint8).numpy(), where),
            "dtype": str(value.dtype).removeprefix("torch."),
            "shape": list(value.shape),
            "device": str(value.device),
            "requires_grad": value.requires_grad and value.is_leaf,
            "parameter": isinstance(value, torch.nn.Parameter),
        }

    def read_object(self, node: dict[str, Any]) -> Any:
        if "$tensor" not in node:
            return super().read_object(node)
        import torch

        tensor = torch.empty(node["shape"], dtype=vars(torch)[node["dtype"]], device="cpu")
        tensor.reshape(-1).view(torch.uint8).numpy()[:] = self.read(node["$tensor"])
        device = torch.device(node["device"])
        if device.type == "cuda" and (device.index or 0) < torch.cuda.device_count():
            tensor = tensor.to(device)
        if node["parameter"]:
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        return tensor.requires_grad_(node["requires_grad"])


@dataclasses.dataclass
class Unsavable:
    """Stands for an entry of a `state` that a checkpoint cannot hold."""


def snapshot(state: dict[str, Any]) -> dict[str, Any]:
    """A copy of a `state` as a resume would give it back, with `Unsavable` where it would not."""
    copied: dict[str, Any] = {}
    for key, value in state.items():
        arrays: Table = {}
        try:
            outline = to_json({key: value}, arrays)
        except (TypeError, RecursionError):
            copied[key] = Unsavable()
        else:
            copied |= from_json(outline, {name: one.copy() for name, one in arrays.items()})
    return copied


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
