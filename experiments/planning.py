"""The figures in docs/guides/planning.md.

    python experiments/planning.py [--only exact replay cartpole survival uniform minimum speedup]

Only `speedup` is timed; it needs two idle cores.
"""

import argparse
import statistics
import time
from typing import Any

import gymnasium
import numpy as np

from forge.cluster import Cluster
from forge.envs.survival import Survival
from forge.search import Pool, minimize, plan

FIRST_SEED = 100
CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


def exact() -> None:
    """Play the original, then step all its states at once, and count the differences."""
    with Cluster("default"):
        for workers, ray in ((1, "local"), (2, "default"), (7, "local")):
            wrong = total = 0
            for name in [*CLASSIC, "survival"]:
                actions, expected = _survival_play() if name == "survival" else _gym_play(name)
                with Pool(name if name == "survival" else f"gym:{name}", workers, ray) as pool:
                    states = [pool.reset(FIRST_SEED), *(pool.step(a).state for a in actions[:-1])]
                    batch = pool.step_batch(actions, states)
                found = zip(batch.observations, batch.rewards, strict=True)
                wrong += sum(_bits(a) != _bits(b) for a, b in zip(found, expected, strict=True))
                total += len(actions)
            print(f"exact: {workers} workers ({ray}), {wrong} of {total} steps differ")


def _gym_play(name: str) -> tuple[list, list]:
    env, actions, results, ended = gymnasium.make(name), [], [], False
    env.reset(seed=FIRST_SEED)
    env.action_space.seed(FIRST_SEED)
    while not ended and len(actions) < 200:
        actions.append(env.action_space.sample())
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        results.append((observation, np.float64(reward)))
        ended = terminated or truncated
    return actions, results


def _survival_play() -> tuple[list, list]:
    env, results = Survival(), []
    env.reset(FIRST_SEED)
    actions = list(np.random.default_rng(FIRST_SEED).integers(5, size=(40, env.slots)))
    for action in actions:
        env.step([{"action": action}] * len(env.teams))
        seen = [env.obs_layouts[0].read(env.obs[0], slot) for slot in range(env.slots)]
        results.append((seen, env.reward.astype(float)))
    return actions, results


def _bits(value: Any) -> bytes:
    if isinstance(value, dict | list | tuple):
        return b"".join(map(_bits, value.values() if isinstance(value, dict) else value))
    return value.tobytes()


def _planned_and_replayed(name: str, seed: int, ticks: int | None = None) -> tuple[float, float]:
    with Pool(f"gym:{name}", seed=seed) as pool:
        played = plan(pool, ticks, seed)
    env = gymnasium.make(name)
    env.reset(seed=seed)
    return played.reward, sum(float(env.step(action)[1]) for action in played.actions)


def replay() -> None:
    for name in CLASSIC:
        reported, again = _planned_and_replayed(name, FIRST_SEED, 20)
        print(f"replay: {name} reported {reported!r}, replayed {again!r}")


def cartpole(seeds: int = 10) -> None:
    results = [_planned_and_replayed("CartPole-v1", FIRST_SEED + seed) for seed in range(seeds)]
    print("cartpole: planned {}, replayed {}".format(*zip(*results, strict=True)))


def survival(seeds: int = 8, ticks: int = 300, **settings: Any) -> None:
    """The first life of one agent among 127 foragers, as a forager and then planned."""
    lives = []
    with Pool("survival", others="forager") as pool:
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            pool.reset(seed)
            foraged = int(pool.step_batch([None], dt=ticks).ticks[0])
            lives.append((foraged, len(plan(pool, ticks, seed, **settings).actions)))
            print(f"survival: seed {seed}, forager {foraged}, planned {lives[-1][1]}", flush=True)
    foraged, planned = np.mean(lives, axis=0)
    print(f"survival: mean life up to {ticks} ticks, forager {foraged:.0f}, planned {planned:.0f}")


def uniform() -> None:
    """The same, with walkers that never borrow a move from the forager."""
    survival(imitate=0)


def rastrigin(points: np.ndarray) -> np.ndarray:
    return (points**2 + 10 - 10 * np.cos(2 * np.pi * points)).sum(axis=1)


def minimum(seeds: int = 10) -> None:
    values = [minimize(rastrigin, [-5.12] * 2, 5.12, FIRST_SEED + s)[1] for s in range(seeds)]
    print(f"minimum: Rastrigin in 2-D, median {np.median(values):.1e}, worst {max(values):.1e}")


def speedup(items: int = 64, rounds: int = 9) -> None:
    """Acrobot integrates its equations in Python. One worker runs in this process, without Ray."""
    with Pool("gym:Acrobot-v1", 1, "local") as one, Pool("gym:Acrobot-v1", 2, "default") as two:
        for dt in 100, 400:
            seconds: dict[int, list[float]] = {1: [], 2: []}
            for pool in (one, two) * (1 + rounds):
                start = time.perf_counter()
                pool.step_batch([1] * items, dt=dt)
                seconds[pool.workers].append(time.perf_counter() - start)
            slow, fast = (statistics.median(times[1:]) for times in seconds.values())
            print(f"speedup, dt {dt}: {slow:.3f} s against {fast:.3f} s, {slow / fast:.2f} times")


def main() -> None:
    parts = {
        part.__name__: part
        for part in (exact, replay, cartpole, survival, uniform, minimum, speedup)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
