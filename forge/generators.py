"""The global generators of `random`, numpy and torch (CPU), handled as one.

Torch is never imported for its generator's sake: a seed waits until something imports it.
"""

import contextlib
import importlib.util
import random
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

Snapshot = tuple[Any, Any, Any]


class _TorchSeeder:
    """An import hook that seeds torch the moment it is loaded."""

    seed: int | None = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_seed(module: ModuleType) -> None:
                load(module)
                if module.__name__ == "torch" and self.seed is not None:
                    module.default_generator.manual_seed(self.seed)

            spec.loader.exec_module = load_and_seed  # type: ignore[method-assign]
        return spec


_seeder = _TorchSeeder()


def _set_torch(state: Any) -> None:
    """Set torch's generator, now or at its import, from a state, a seed, or None for any seed."""
    torch = sys.modules.get("torch")
    if torch is None:
        _seeder.seed = state
        if _seeder not in sys.meta_path:
            sys.meta_path.insert(0, _seeder)
    elif state is None:
        torch.default_generator.seed()
    elif isinstance(state, int):
        torch.default_generator.manual_seed(state)
    else:
        torch.set_rng_state(state)


def snapshot() -> Snapshot:
    """The generators' states in their own forms, which are the quickest to put back."""
    torch = sys.modules.get("torch")
    torch_state = torch.get_rng_state() if torch else _seeder.seed
    return random.getstate(), np.random.get_state(), torch_state


def restore(states: Snapshot) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    _set_torch(states[2])


def seed(value: int) -> None:
    """Seed the three generators, each with a stream of its own."""
    for_random, for_numpy, for_torch = np.random.SeedSequence(value).generate_state(3).tolist()
    random.seed(for_random)
    np.random.seed(for_numpy)
    _set_torch(for_torch)


@contextlib.contextmanager
def seeded(value: int) -> Iterator[None]:
    """Run a block under its own seed, and leave the generators as they were."""
    outer = snapshot()
    try:
        seed(value)
        yield
    finally:
        restore(outer)


def get_state() -> dict[str, np.ndarray]:
    """The generators' states as plain arrays, for a checkpoint."""
    (_, words, gauss), (_, keys, position, has_gauss, numpy_gauss), torch_state = snapshot()
    state = {
        "random": np.array(words, np.int64),
        "random_gauss": np.array([gauss is not None, gauss or 0.0], np.float64),
        "numpy": np.append(keys.astype(np.int64), position),
        "numpy_gauss": np.array([has_gauss, numpy_gauss], np.float64),
    }
    if "torch" in sys.modules:
        state["torch"] = torch_state.numpy()
    return state


def set_state(state: dict[str, np.ndarray]) -> None:
    """Put back what `get_state` gave."""
    has_gauss, gauss = state["random_gauss"].tolist()
    random.setstate((3, tuple(state["random"].tolist()), gauss if has_gauss else None))
    has_gauss, gauss = state["numpy_gauss"].tolist()
    keys, position = state["numpy"][:-1].astype(np.uint32), int(state["numpy"][-1])
    np.random.set_state(("MT19937", keys, position, int(has_gauss), gauss))
    if "torch" in state:
        import torch

        _set_torch(torch.tensor(state["torch"]))
