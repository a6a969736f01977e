"""Training on Python games, with default settings, against those games alone on the same cores.

`training` gives the share of the bare speed and the return by the second. `adapters` gives the
time that Forge's adapter adds to a step, on one core.
"""

import functools
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium
import numpy as np

from experiments.common import in_turns, run_parts, scratch_runner, show
from forge import Config
from forge.envs.resolve import maker_for
from forge.envs.sampling import random_tables
from forge.envs.source import EnvSource
from forge.machine import usable_cores

GAMES = {
    "simple_spread": "pettingzoo:mpe2/simple_spread_v4",
    "lbforaging": "gym:lbforaging:Foraging-8x8-2p-2f-coop-v3",
}
SECONDS = float(os.environ.get("SECONDS_OF_TRAINING", 60))
TURNS, DRAWS = 5, 1000


@functools.cache
def bare_game(name: str) -> tuple[Any, list[Any]]:
    """The game as its package makes it, and random actions that are drawn beforehand."""
    env = maker_for(name).make()
    env.reset(seed=0)
    if isinstance(env, gymnasium.Env):
        return env, [env.action_space.sample() for _ in range(DRAWS)]
    return env, [{a: env.action_space(a).sample() for a in env.agents} for _ in range(DRAWS)]


def bare_speed(name: str, seconds: float, clock: Callable[[], float] = time.perf_counter) -> float:
    """Steps per second of the plainest loop, which resets the game when it is over."""
    env, actions = bare_game(name)
    is_gym, steps, started = isinstance(env, gymnasium.Env), 0, clock()
    while clock() - started < seconds:
        for _ in range(20):
            _, _, terminated, truncated, _ = env.step(actions[steps % DRAWS])
            steps += 1
            if (terminated or truncated) if is_gym else not env.agents:
                env.reset()
    return steps / (clock() - started)


def compare(label: str, name: str, pool: ProcessPoolExecutor) -> None:
    """The two take turns, as a shared machine's speed drifts."""
    cores, bare, trained, returns = usable_cores(), [], [], {}
    with scratch_runner(Config(env=name)) as smith:
        list(pool.map(bare_speed, [name] * cores, [0.5] * cores))
        metrics = smith.run()
        for _ in range(TURNS):
            bare.append(sum(pool.map(bare_speed, [name] * cores, [SECONDS / TURNS / 3] * cores)))
            steps, started, recent = metrics["env_steps"], time.perf_counter(), []
            while time.perf_counter() - started < SECONDS / TURNS:
                metrics = smith.run()
                recent += [] if metrics["return"] is None else [metrics["return"]]
            trained.append((metrics["env_steps"] - steps) / (time.perf_counter() - started))
            returns[f"{len(trained) * SECONDS / TURNS:g} s"] = round(float(np.mean(recent)), 3)
    shares = np.divide(trained, bare)
    show(
        label,
        bare_steps_per_s=round(np.median(bare)),
        training_steps_per_s=round(np.median(trained)),
        share=round(np.median(shares), 3),
        share_range=[round(shares.min(), 3), round(shares.max(), 3)],
        mean_return_up_to=returns,
        last_update_seconds={k: round(v, 4) for k, v in metrics.items() if k.startswith("time/")},
    )


def training() -> None:
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        for label, name in GAMES.items():
            compare(label, name, pool)


def adapted_speed(env: Any, seconds: float) -> float:
    rng, steps = np.random.default_rng(0), 0
    actions, started = [random_tables(env, rng) for _ in range(50)], time.process_time()
    while time.process_time() - started < seconds:
        env.step(actions[steps % len(actions)])
        steps += 1
    return steps * env.worlds / (time.process_time() - started)


def adapters() -> None:
    for label, name in {"CartPole": "gym:CartPole-v1", **GAMES}.items():
        env = EnvSource(Config(env=name)).make(8)
        env.reset(0)
        speeds = in_turns(
            functools.partial(bare_speed, name, 0.15, time.process_time),
            functools.partial(adapted_speed, env, 0.15),
            turns=5,
        )
        bare, adapted = (round(1e6 / speed, 1) for speed in speeds)
        show(label, bare_microseconds_per_step=bare, through_the_adapter=adapted)


if __name__ == "__main__":
    run_parts(__doc__, {"training": training, "adapters": adapters})
