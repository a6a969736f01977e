"""The compiled standard games against their original packages, on one core, under random actions.

    python experiments/game_speed.py [--seconds 0.5] [--rounds 5]

A step is one tick of one world, with its observations and its share of the resets. The sides take
turns, and each reports its median round.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator

import gymnasium
import numpy as np
from mpe2 import simple_spread_v4

from forge import Config
from forge.envs.source import EnvSource

Steps = Iterator[int]
"""Plays, and yields how many steps that was."""

WORLDS = 512
ORIGINALS = {
    "lbf:8x8-2p-2f-coop": "lbforaging:Foraging-8x8-2p-2f-coop-v3",
    "lbf:15x15-4p-3f": "lbforaging:Foraging-15x15-4p-3f-v3",
    "rware:tiny-2ag": "rware:rware-tiny-2ag-v2",
    "rware:tiny-4ag": "rware:rware-tiny-4ag-v2",
    "mpe:simple_spread": None,
}


def compiled_steps(name: str, worlds: int) -> Steps:
    env = EnvSource(Config(env=name)).make(worlds)
    env.reset(0)
    drawn = np.random.default_rng(0).integers(env.action_layouts[0].logits, size=(997, env.slots))
    for actions in itertools.cycle(drawn):
        env.step([{"action": actions}])
        yield worlds


def gymnasium_steps(name: str) -> Steps:
    env = gymnasium.make(name, disable_env_checker=True).unwrapped
    env.reset(seed=0)
    env.action_space.seed(0)
    for actions in itertools.cycle([env.action_space.sample() for _ in range(997)]):
        if env.step(actions)[2]:
            env.reset()
        yield 1


def spread_steps() -> Steps:
    env = simple_spread_v4.parallel_env()
    env.reset(seed=0)
    drawn = np.random.default_rng(0).integers(5, size=(997, 3)).tolist()
    for actions in itertools.cycle([dict(zip(env.agents, one, strict=True)) for one in drawn]):
        env.step(actions)
        if not env.agents:
            env.reset()
        yield 1


def rate(steps: Steps, seconds: float) -> float:
    count, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        count += next(steps)
    return count / spent


def rates_of(name: str, seconds: float, rounds: int) -> list[float]:
    """Steps per second of the original, of one compiled world, and of `WORLDS`."""
    theirs = gymnasium_steps(original) if (original := ORIGINALS[name]) else spread_steps()
    sides = theirs, compiled_steps(name, 1), compiled_steps(name, WORLDS)
    for side in sides:
        next(side)
    measured = [[rate(side, seconds) for side in sides] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*measured, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=0.5, help="per side and round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    print(f"| Game | Original | 1 world | {WORLDS} worlds | Times the original |")
    print("|---|---|---|---|---|")
    for name in ORIGINALS:
        rates = rates_of(name, options.seconds, options.rounds)
        cells = " | ".join(f"{float(f'{one:.3g}'):,.0f}" for one in (*rates, rates[2] / rates[0]))
        print(f"| `{name}` | {cells} |")


if __name__ == "__main__":
    main()
