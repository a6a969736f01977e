"""The figures of docs/guides/algorithms.md on sides and on the cooperative algorithms.

    python -m experiments.sides [PART...]

Budgets and settings were chosen on seeds from 100 on. Scores are greedy, on unseen seeds.
"""

import contextlib
import itertools
from typing import Any

from experiments.battle import Battle
from experiments.common import run_parts, scratch_runner, show
from forge import Config
from forge.config import progress

SEEDS, EPISODES = range(3), 512
BATTLE = Config(env=Battle, env_steps=1_200_000)


def train(figure: str, **configs: Config) -> None:
    """Train some configs, an update of each in turn, since a machine's speed drifts."""
    with contextlib.ExitStack() as stack:
        runners = {name: stack.enter_context(scratch_runner(one)) for name, one in configs.items()}
        last = {name: smith.run() for name, smith in runners.items()}
        while going := [name for name in runners if not is_spent(configs[name], last[name])]:
            last |= {name: runners[name].run() for name in going}
        for name, smith in runners.items():
            score = smith.evaluate(episodes=EPISODES, deterministic=True)[figure]
            spent = {key: round(last[name][key], 1) for key in ("seconds", "env_steps")}
            show(name, seed=smith.config.seed, score=round(score, 3), **spent)


def is_spent(config: Config, metrics: dict[str, Any]) -> bool:
    return progress(config, seconds=metrics["seconds"], env_steps=metrics["env_steps"]) >= 1


def deaths() -> None:
    """MAPPO in the battle, with the dead gone and with the dead idle."""
    for seed in SEEDS:
        real = BATTLE.replace(algorithm="mappo", seed=seed)
        train("episode/won", real=real, idle=real.replace(env_kwargs={"idle_dead": True}))


def battle() -> None:
    for name, seed in itertools.product(["happo", "pqn", "mat"], SEEDS):
        train("episode/won", **{name: BATTLE.replace(algorithm=name, seed=seed)})


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (deaths, battle)})
