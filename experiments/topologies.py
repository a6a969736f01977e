"""Each topology's speed and lifetime at equal agent-steps; and sampling that overlaps learning."""

import time
from typing import Any

import numpy as np
from gymnasium import spaces

from experiments.common import in_turns, run_parts, scratch_runner, show, speed
from forge import Config, Env, Team

STEPS = 8_000_000
PLACEMENTS: dict[str, dict[str, Any]] = {
    "native": {},
    "rapid": {"topology": "rapid"},
    "asynchronous": {"asynchronous": True},
    "sharded": {"topology": "sharded"},
}


class Sleepy(Env):
    """Sleeps `nap` seconds in each tick."""

    def __init__(self, worlds: int = 1, nap: float = 0.0) -> None:
        agents = [str(index) for index in range(16)]
        super().__init__(
            [Team("all", spaces.Box(-1, 1, (64,)), spaces.Discrete(4), agents)], worlds
        )
        self.nap = nap

    def reset(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def step(self, actions: Any) -> None:
        time.sleep(self.nap)
        self.obs[0]["obs"][:] = self.rng.uniform(-1, 1, (self.slots, 64))
        self.reward[:] = actions[0]["action"] == 0


def lifetimes() -> None:
    for name, settings in PLACEMENTS.items():
        with scratch_runner(Config(steps=STEPS, anneal_steps=STEPS, **settings)) as smith:
            last = smith.train()
            rate = last["agent_steps"] / last["seconds"]
            show(name, lifetime=smith.evaluate()["lifetime"], steps_per_s=rate, lag=last.get("lag"))


def overlap() -> None:
    """The nap is set so that a synchronous update samples for as long as it learns."""
    config = Config(env=Sleepy, envs=8, realms=1, horizon=32, hidden=256, epochs=8)
    with scratch_runner(config) as smith:
        smith.run()
        started = time.perf_counter()
        smith.realms.collect()
        sampling = time.perf_counter() - started
        update = np.median([128 * 32 / smith.run()["agent_steps_per_s"] for _ in range(5)])
    config.env_kwargs = {"nap": (update - 2 * sampling) / config.horizon}
    with scratch_runner(config) as one, scratch_runner(config.replace(asynchronous=True)) as two:
        # The first second empties the queue that filled during the other runner's turn.
        plain, ahead = in_turns(
            lambda: speed(one, 5), lambda: speed(two, 1) and speed(two, 5), turns=2
        )
    show("overlap", **config.env_kwargs, synchronous=plain, asynchronous=ahead, ratio=ahead / plain)


if __name__ == "__main__":
    run_parts(__doc__, {"lifetimes": lifetimes, "overlap": overlap})
