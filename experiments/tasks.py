"""The tuned configs for Gymnasium and PettingZoo tasks, over 3 seeds: do they still learn?"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import configs
from experiments.common import evaluate, fresh, run_parts, show
from forge import Config, Native, load
from forge.cluster import Cluster
from forge.envs.source import EnvSource
from forge.play.lineup import Lineup
from forge.play.match import Match
from forge.populations.players import scripted

SEEDS = range(3)


def mean_return(run: Path) -> dict[str, Any]:
    return {"return": evaluate(run)["return"]}


def battle_wins(run: Path) -> dict[str, Any]:
    """Ten games against random play on the standard map, five a side. More survivors win."""
    lineup = Lineup.open(run)
    players = [lineup.players[0], scripted("random", lineup.players[0].spec, "random")]
    margins = []
    for game in range(10):
        env = EnvSource(lineup.config.replace(env_kwargs={"max_cycles": 300})).make(1)
        seating = (env.team + game) % 2
        with Match(lineup.config, env, players, seating, seed=game) as match:
            # The step that ends a game starts the next, so count the living before each.
            lives = None
            while lives is None or (env.life[env.alive] == lives[env.alive]).all():
                lives, living = env.life.copy(), np.bincount(seating[env.alive], minlength=2)
                match.tick()
        margins.append(living.tolist())
    return {"wins of 10": sum(ours > theirs for ours, theirs in margins), "survivors": margins}


def tictactoe_losses(run: Path, games: int = 2000) -> dict[str, Any]:
    """Against uniformly random legal moves, half of the games in each seat."""
    from pettingzoo.classic.tictactoe.tictactoe import env as tictactoe

    agent, env, rng, found = load(run, seed=0), tictactoe(), np.random.default_rng(0), {}
    for deterministic in True, False:
        results = []
        for game in range(games):
            env.reset(seed=game)
            ours = env.agents[game % 2]
            for name in env.agent_iter():
                obs, reward, terminated, truncated, _ = env.last()
                if terminated or truncated:
                    results += [reward] if name == ours else []
                    env.step(None)
                elif name == ours:
                    env.step(agent.act(obs, deterministic=deterministic))
                else:
                    env.step(rng.choice(np.flatnonzero(obs["action_mask"])))
        found["lost, likeliest moves" if deterministic else "lost, sampled"] = (
            results.count(-1) / games
        )
    return found


TASKS: dict[str, tuple[Config, Callable[[Path], dict[str, Any]]]] = {
    "cartpole": (configs.CartPole(), mean_return),
    "pendulum": (configs.Pendulum(), mean_return),
    "spread": (configs.Spread(), mean_return),
    "battle": (configs.Battle(), battle_wins),
    "tictactoe": (configs.TicTacToe(), tictactoe_losses),
    "untuned": (Config(env="gym:CartPole-v1", seconds=30), mean_return),
    "evolution": (configs.CartPoleEvolution(), mean_return),
}


def train(task: str) -> None:
    config, judge = TASKS[task]
    for seed in SEEDS:
        with Native(config.replace(seed=seed, run_dir=fresh(f"{task}-{seed}"))) as smith:
            last = smith.train()
        spent = {key: last[key] for key in ("agent_steps", "seconds", "score")}
        with Cluster("local"):  # for its thread cap
            show(f"{task} seed {seed}", **judge(smith.run_dir), **spent)


if __name__ == "__main__":
    run_parts(__doc__, {task: functools.partial(train, task) for task in TASKS})
