"""A stand-in for CUDA graphs on the CPU, which is as strict as they are."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map

aten = torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
capturing = []


class Capture(TorchDispatchMode):
    """Lists torch's operations with their very tensors. One that would wait for a GPU raises."""

    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        indexes = operation.overloadpacket in (aten.index, aten.index_put_, aten.index_put)
        by_flags = indexes and any(i is not None and i.dtype == torch.bool for i in args[1])
        if operation.overloadpacket in WAITING or by_flags:
            raise RuntimeError(f"{operation} waits for the device")
        result = operation(*args, **kwargs or {})
        given = {one.untyped_storage().data_ptr() for one in tensors_in((args, kwargs))}
        fresh = [one.untyped_storage().data_ptr() not in given for one in tensors_in(result)]
        if operation._schema.is_mutable or any(fresh):
            # Aliases, since an in-place view operation may later reshape the tensors themselves.
            args, kwargs, kept = tree_map(alias, (args, kwargs or {}, result))

            def launch():
                again = tensors_in(operation(*args, **kwargs))
                for old, new, is_fresh in zip(tensors_in(kept), again, fresh, strict=True):
                    if is_fresh:
                        old.copy_(new)

            if torch.Tag.inplace_view not in operation.tags:
                self.launches.append(launch)
        return result


def tensors_in(tree):
    """The tensors in nested tuples, lists and dicts. torch's `tree_leaves` is much slower."""
    if isinstance(tree, torch.Tensor):
        return [tree]
    if isinstance(tree, dict):
        tree = list(tree.values())
    parts = tree if isinstance(tree, tuple | list) else ()
    return [one for part in parts for one in tensors_in(part)]


def alias(value):
    return value.detach() if isinstance(value, torch.Tensor) else value


def launch_kernel(kernel):
    """Run something that is not torch's, as part of the graph if one is being captured."""
    with _disable_current_modes():
        kernel()
    for graph in capturing:
        graph.launches.append(kernel)


def capture(work):
    """Unlike CUDA's, this capture does the work, so the first launch has nothing to do."""
    capturing.append(graph := Capture())
    try:
        with graph:
            result = work()
    finally:
        capturing.clear()
    pending = [[]]

    def launch_all():
        with torch.no_grad():
            for launch in pending.pop() if pending else graph.launches:
                launch()
        return result

    return launch_all
