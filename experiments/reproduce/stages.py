"""The work of each stage. Every one gives plain JSON, which is kept as its result."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from experiments.reproduce import plan
from experiments.reproduce.plan import Arm, Stage, Study
from forge import Config, Native
from forge.arena import tournament
from forge.cluster import Cluster
from forge.play.counting import WARM_UP
from forge.play.match import Match
from forge.play.merge import merge
from forge.runs.disk import replace_file
from forge.survival_layout import COLUMN, FOREST, GRASS, ROW, SCRUB

PATCH = 5
"""Niches are compared on squares of this many tiles a side, as single tiles are mostly noise."""


def perform(study: Study, stage: Stage) -> None:
    work: Any = {"train": train, "duel": duel, "coverage": coverage, "niches": niches}[stage.kind]
    result = work(study, stage.seed, *stage.arms)
    replace_file(study.result_file(stage), json.dumps(result).encode())


def train(study: Study, seed: int, arm: Arm) -> dict[str, Any]:
    config = Config(
        agents=arm.agents,
        populations=arm.populations,
        env_kwargs=plan.RULES,
        envs=study.slots // arm.agents,
        steps=study.steps,
        anneal_steps=study.steps,
        gamma=0.97,
        entropy=0.03,
        seed=seed,
        ray="local",
        realms=1,
        run_dir=study.run_dir(seed, arm),
        resume="auto",
        keep_checkpoints=2,
    )
    with Native(config) as smith:
        smith.train()
    # From the file, since a resumed run may have had nothing left to do.
    lines = Path(smith.run_dir, "metrics.jsonl").read_text().splitlines()
    tail = [json.loads(line) for line in lines[-max(1, len(lines) // 20) :]]
    counts = {key: tail[-1][key] for key in ("update", "agent_steps", "seconds")}
    return {**counts, "lifetime": float(np.mean([metrics["lifetime"] for metrics in tail]))}


def duel(study: Study, seed: int, *arms: Arm) -> dict[str, Any]:
    """The two arms' entries in a tournament at each size of world."""
    runs = [study.run_dir(seed, arm) for arm in arms]
    budget: dict[str, Any] = {"worlds": study.worlds, "ticks": study.ticks, "seed": seed}
    return {
        str(size): tournament(runs, Config(agents=size), ray="local", **budget)["entrants"]
        for size in plan.MERGE_SIZES
    }


def coverage(study: Study, seed: int, arm: Arm) -> dict[str, Any]:
    run = study.run_dir(seed, arm)
    visits, tiles = roam(study, seed, run, arm.agents)
    return {
        "own_crowd": covered(visits, tiles),
        "common_crowd": covered(*roam(study, seed, run, plan.COMMON_CROWD)),
        "forager": covered(*roam(study, seed, "forager", arm.agents)),
        "living": float(visits.sum() / (study.worlds * study.ticks)),
        "visits": visits[0].sum(0).tolist(),
        "tiles": tiles[0].tolist(),
    }


def niches(study: Study, seed: int, arm: Arm) -> dict[str, Any]:
    """The overlap of groups of slots that are populations, and of groups that mix them evenly.

    Small groups overlap little even if all play alike. The mixed groups are as large and come
    from the same play, so they show how much. With one population, both groupings are arbitrary.
    """
    visits, tiles = roam(study, seed, study.run_dir(seed, arm), arm.agents)
    worlds, _, *shape = visits.shape
    blocks = visits.reshape(worlds, plan.NICHE_GROUPS, -1, *shape).sum(2)
    mixed = visits.reshape(worlds, -1, plan.NICHE_GROUPS, *shape).sum(1)
    return {
        "overlap": overlap(blocks),
        "mixed_overlap": overlap(mixed),
        "visits": blocks[0].tolist(),
        "tiles": tiles[0].tolist(),
    }


def roam(study: Study, seed: int, run: str, agents: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the living stood [worlds, agents, height, width], and the unseen maps [worlds, ...]."""
    merged = merge([run], Config(agents=agents, env_kwargs=plan.RULES))
    env: Any = merged.make_env(study.worlds)
    visits = np.zeros((env.slots, *env.rules.shape), np.uint32)
    seating = merged.seating(env)
    with Cluster("local"), Match(merged.config, env, merged.players, seating, seed) as match:
        tiles = np.stack([env.snapshot(world)["tiles"] for world in range(env.worlds)])
        for _ in range(WARM_UP):
            match.tick()
        for _ in range(study.ticks):
            match.tick()
            own = env.obs[0]["own"][env.alive]
            visits[np.flatnonzero(env.alive), own[:, ROW], own[:, COLUMN]] += 1
    return visits.reshape(env.worlds, agents, *env.rules.shape), tiles


def covered(visits: np.ndarray, tiles: np.ndarray) -> float:
    """The share of walkable tiles on which anybody stood."""
    return float((visits.sum(1) > 0)[np.isin(tiles, (GRASS, FOREST, SCRUB))].mean())


def overlap(visits: np.ndarray) -> float:
    """The share of their time that two groups spend alike, from [worlds, groups, height, width].

    It is the intersection of their histograms over patches, averaged over pairs and worlds: 1 for
    the same haunts, and 0 for none in common.
    """
    for axis in 2, 3:
        visits = np.add.reduceat(visits, np.arange(0, visits.shape[axis], PATCH), axis)
    shares = visits / np.maximum(visits.sum((2, 3), keepdims=True), 1)
    pairs = itertools.combinations(shares.swapaxes(0, 1), 2)
    return float(np.mean([np.minimum(first, second).sum((1, 2)) for first, second in pairs]))
