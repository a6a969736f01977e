"""The figures of docs/guides/extending.md: python -m experiments.research [PART...]"""

import functools

from experiments.common import run_parts, scratch_runner, show
from forge import Config
from projekt.curiosity import CuriousPPO, Lock
from projekt.messages import Hats, TalkingTrinity

SEEDS = 3
LOCK = Config(env=Lock, horizon=32, lr=3e-3, minibatches=2, steps=24_000)
HATS = Config(env=Hats, horizon=16, lr=3e-3, steps=10_000)
RUNS = {
    "lock": LOCK,
    "lock-curious": LOCK.replace(algorithm=CuriousPPO),
    "hats": HATS,
    "hats-talking": HATS.replace(trinity=TalkingTrinity),
}


def measure(name: str) -> None:
    """Each seed's return in evaluation."""
    for seed in range(SEEDS):
        with scratch_runner(RUNS[name].replace(seed=seed, ray="local", realms=1)) as smith:
            smith.train()
            show(name, seed=seed, earned=smith.evaluate(ticks=320)["return"])


if __name__ == "__main__":
    run_parts(__doc__, {name: functools.partial(measure, name) for name in RUNS})
