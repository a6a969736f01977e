"""What each compiled stand-in gains over plain torch, in the training that it serves.

`python -m experiments.stand_ins`. One run on one core has the stand-in on and off in turns, update
by update. Those under autograd serve a user's own loss or policy, so there the passes on arrays
are off on both sides.
"""

import contextlib
import statistics
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from experiments.bench.rows import IPPO
from experiments.common import hardware, scratch_runner, show
from forge import Config, Native
from forge.kernels.mlp import Compact
from forge.models import SurvivalEncoder

SECONDS, LEAST_PAIRS = 4.0, 5
Patches = dict[str, Any]


def _never(*_: Any, **__: Any) -> None:
    return None


def _dense(encoder: SurvivalEncoder, obs: Any, sparse: Any = SurvivalEncoder.in_numpy) -> Compact:
    return Compact.of(sparse(encoder, obs).tensor())


WORLD = {"envs": 16}
MEMORY = IPPO | {"recurrent": True, "bptt": 16, "horizon": 32, "envs": 64}
AUTOGRAD = {"forge.models.model.Model.on_arrays": _never}
LAYERS = {"forge.models.chain.Chain._parameters": _never}
ENCODER = {f"forge.models.{name}.can_compile": _never for name in ("survival", "survival_encoder")}
STAND_INS: dict[str, tuple[dict[str, Any], Patches, Patches]] = {
    "passes on arrays, simple_spread": (IPPO, {}, AUTOGRAD),
    "passes on arrays, default world": (WORLD, {}, AUTOGRAD),
    "passes on arrays, recurrent simple_spread": (MEMORY, {}, AUTOGRAD),
    "sparse first layer, default world": (
        WORLD,
        {},
        {"forge.models.SurvivalEncoder.in_numpy": _dense},
    ),
    "encoder, default world": (WORLD, AUTOGRAD, ENCODER),
    "layers, default world": (WORLD, AUTOGRAD, LAYERS),
    "layers, simple_spread": (IPPO, AUTOGRAD, LAYERS),
    "GRU, recurrent simple_spread": (MEMORY, AUTOGRAD, {"forge.models.gru.can_multiply": _never}),
    "PPO's loss, default world": (WORLD, AUTOGRAD, {"forge.algorithms.ppo.can_compile": _never}),
}
"""By name: the run's settings, what is off on both sides, and what switches the stand-in off."""


@contextlib.contextmanager
def patched(patches: Patches) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        yield


def seconds_of_update(smith: Native, patches: Patches) -> float:
    with patched(patches):
        started = time.thread_time()
        smith.run()
        return time.thread_time() - started


def speed_up(settings: dict[str, Any], off: Patches) -> float:
    """The median ratio of an update's time without the stand-in to that with it."""
    with scratch_runner(Config(**settings, ray="local", realms=1)) as smith:
        seconds_of_update(smith, off), seconds_of_update(smith, {})  # which compile
        ratios, started = list[float](), time.perf_counter()
        while len(ratios) < LEAST_PAIRS or time.perf_counter() - started < SECONDS:
            ratios.append(seconds_of_update(smith, off) / seconds_of_update(smith, {}))
    return statistics.median(ratios)


if __name__ == "__main__":
    print(hardware())
    for name, (settings, both, off) in STAND_INS.items():
        with patched(both):
            show(name, speed_up=round(speed_up(settings, off), 2))
