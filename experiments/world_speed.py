"""The survival world against magent2's battle_v4, on one core, under random actions.

    python experiments/world_speed.py [--seconds 2] [--rounds 5]

Only `step` is timed, and it writes the observations in both. The cases take turns, so that a
busy moment on the machine does not fall on one of them, and each reports its median round.
"""

import argparse
import statistics
import time
from collections.abc import Iterator

import numpy as np

from forge.envs.survival import Survival
from forge.errors import require

Ticks = Iterator[tuple[int, float]]
"""Agent-steps and seconds, tick after tick."""

BASELINE = "magent2 battle_v4"
WARM_UP_TICKS = 50


def survival_ticks(env: Survival) -> Ticks:
    rng, layout = np.random.default_rng(0), env.action_layouts[0]
    env.reset(0)
    while True:
        scores = (1 + rng.random(env.masks[0].shape)) * env.masks[0]
        branches = np.split(scores, np.cumsum(layout.branches)[:-1], axis=1)
        choices = np.stack([branch.argmax(axis=1) for branch in branches], axis=1)
        actions = [layout.decode(choices, np.empty((env.slots, 0)))] * len(env.teams)
        acting, start = int(env.acts.sum()), time.perf_counter()
        env.step(actions)
        yield acting, time.perf_counter() - start


def battle_ticks() -> Ticks:
    rng = np.random.default_rng(0)
    env = require("magent2.environments.battle_v4", "games").parallel_env()
    while True:
        env.reset(seed=0)
        while env.agents:
            choices = rng.integers(env.action_space(env.agents[0]).n, size=len(env.agents))
            actions = dict(zip(env.agents, choices.tolist(), strict=True))
            start = time.perf_counter()
            env.step(actions)
            yield len(actions), time.perf_counter() - start


def rate(ticks: Ticks, seconds: float) -> float:
    """Agent-steps per second of stepping, over `seconds` of wall time."""
    measured, end = [next(ticks)], time.perf_counter() + seconds
    while time.perf_counter() < end:
        measured.append(next(ticks))
    steps, spent = np.sum(measured, axis=0)
    return float(steps / spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2, help="per case and round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    cases = {
        BASELINE: battle_ticks(),
        "1 world of 128": survival_ticks(Survival()),
        "16 worlds of 128": survival_ticks(Survival(16)),
        "16 worlds of 128, combat": survival_ticks(Survival(16, combat=True)),
        "160 worlds of 128": survival_ticks(Survival(160)),
        # 190 x 190 tiles of terrain are 10 times the default 60 x 60.
        "16 worlds of 1,280, 10x area": survival_ticks(Survival(16, 1280, size=210)),
    }
    for ticks in cases.values():
        for _ in range(WARM_UP_TICKS):
            next(ticks)
    rounds = [
        {name: rate(ticks, options.seconds) for name, ticks in cases.items()}
        for _ in range(options.rounds)
    ]
    rates = {name: statistics.median(each[name] for each in rounds) for name in cases}

    print("| Case | Agent-steps/s | ns per agent-step | Times magent2 |\n|---|---|---|---|")
    for name, speed in rates.items():
        print(f"| {name} | {speed:,.0f} | {1e9 / speed:,.0f} | {speed / rates[BASELINE]:.1f} |")


if __name__ == "__main__":
    main()
