"""A stand-in for a card: tensors that say they are on CUDA, and refuse what such tensors refuse."""

import contextlib
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from forge.device import graph
from forge.envs.compiled import tensors
from tests.on_device.graphs import tensors_in

functorch = torch._C._functorch


def storage_of(tensor):
    while functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def place_of(tensor):
    """The device's type, or None for what torch made inside an operation, on the right device."""
    return getattr(storage_of(tensor), "place", "cpu")


def placed(result, place):
    for tensor in tensors_in(result):
        storage_of(tensor).place = place
    return result


def is_device(value):
    return isinstance(value, str | torch.device)


class Operations(TorchDispatchMode):
    """Gives each result the place of its arguments, which must have the same one."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, name = operation(*args, **kwargs or {}), operation.overloadpacket.__name__
        given = tensors_in((args, kwargs))
        places = set(map(place_of, given))
        if name in ("copy_", "_foreach_copy_", "lift_fresh"):
            return result
        if "cuda" not in places:
            return result if "cpu" in places else placed(result, None)
        if name in ("index", "index_put", "index_put_"):  # indices may be on the host
            given = tensors_in((args[0], args[2:]))
        if any(place_of(one) == "cpu" and one.dim() for one in given):
            raise RuntimeError(f"{operation} got tensors of the host and of the card")
        return placed(result, "cuda")


class Calls(TorchFunctionMode):
    """Makes and moves tensors, and answers where they are."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and (asked := getattr(function.__self__, "__name__", "")):
            is_cuda = place_of(args[0]) == "cuda"
            device = torch.device("cuda" if is_cuda else "cpu")
            answers = {"device": device, "is_cpu": not is_cuda, "is_cuda": is_cuda}
            return answers[asked] if asked in answers else function(*args)
        if name in ("numpy", "__array__") and place_of(args[0]) == "cuda":
            raise TypeError("a tensor on the card has no array")
        if name == "pin_memory":
            return args[0].clone()
        if name == "cpu":
            function, args, name = torch.Tensor.to, (args[0], "cpu"), "to"
        named = [*filter(is_device, [kwargs.get("device"), *(args if name == "to" else ())])]
        if name in ("_parse_to", "device") or not (named or name == "new_tensor"):
            result = function(*args, **kwargs)
            return result if tensors_in((args, kwargs)) else placed(result, "cpu")
        place = torch.device(named[0]).type if named else place_of(args[0])
        args = ["cpu" if is_device(one) else one for one in args]
        result = function(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        return result if place_of(result) == place else placed(result.clone(), place)


class Worlds(tensors.OnCpu):
    """In place of `OnCuda`. The CPU's rules write to the tensors' memory."""

    def __init__(self, env, declaration, device):
        tensors._Tensors.__init__(
            self, env, declaration, lambda array: placed(torch.from_numpy(array), "cuda")
        )
        self._env = env

    def step(self, actions):
        assert all(one.is_cuda for one in tensors_in(actions))
        super().step([{key: one.cpu() for key, one in table.items()} for table in actions])


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        pass


def pretend_a_card(patch):
    """Have torch tell of one card. Gives its properties, which may be changed."""
    card = SimpleNamespace(count=1, has_driver=True, total_memory=80e9)
    patch(torch.cuda, "device_count", lambda: card.count)
    patch(torch.cuda, "is_available", lambda: card.has_driver)
    patch(torch.cuda, "get_device_capability", lambda device: (9, 0))
    patch(torch.cuda, "get_device_properties", lambda device: card)
    return card


@contextlib.contextmanager
def as_if_on_a_card(patch):
    """`patch` is monkeypatch's `setattr`. There are no graphs, and no kernels of Forge's."""
    pretend_a_card(patch)
    patch(torch, "Generator", Generator)
    patch(graph, "can_capture", lambda device: False)
    patch(tensors.OnCpu, "why_not_on_cuda", lambda self: None)
    patch(tensors, "OnCuda", Worlds)
    with Calls(), Operations():
        yield
