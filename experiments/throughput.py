"""Training speed against the model's ceiling, and how it scales with cores and with size."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np
import torch

from experiments.common import in_turns, one_core, run_parts, scratch_runner, show, speed
from forge import Config, Inputs, Spec, Trinity
from forge.cluster import Cluster
from forge.cluster.machine import tree_memory, usable_cores
from forge.envs.sampling import random_actions
from forge.envs.survival import Survival
from forge.trinity.placement import choose_precision


def model_speed(rows: int, seconds: float = 0.8) -> float:
    """One core's samples per second through one policy: a forward pass, then a training pass."""
    config, world, rng = Config(), Survival(worlds=-(-rows // 128)), np.random.default_rng(0)
    world.reset(0)
    for _ in range(20):
        world.step([random_actions(world.action_layouts[0], world.masks[0], rng)])
    obs = {key: torch.tensor(array[:rows]) for key, array in world.obs[0].items()}
    inputs, team = Inputs(obs, torch.zeros(rows, 0), torch.zeros(rows, 0)), world.teams[0]
    half = torch.autocast("cpu", torch.bfloat16, choose_precision(config) == "bfloat16")
    with Cluster("local"):  # for the same thread cap and allocator settings as in training
        policy = Trinity().build_policy(config, Spec(team.observation_space, team.action_space))
        policy(inputs)
        done, started = 0, time.perf_counter()
        while time.perf_counter() - started < seconds:
            with torch.no_grad(), half:
                policy(inputs)
            for _ in range(config.epochs):
                with half:
                    outputs = policy(inputs)
                (outputs.params.sum() + outputs.value.sum()).backward()
            done += rows
        return done / (time.perf_counter() - started)


def ceiling() -> None:
    """The ceiling runs on all cores at once, at whichever batch size suits it best."""
    cores, sizes = usable_cores(), (1024, 2048, 4096)
    pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"))
    with pool, scratch_runner(Config()) as smith:
        models = [lambda rows=rows: sum(pool.map(model_speed, [rows] * cores)) for rows in sizes]
        trained, *ceilings = in_turns(lambda: speed(smith, 2), *models, turns=7)
    by_rows = dict(zip(sizes, ceilings, strict=True))
    show("ceiling", by_rows=by_rows, training=trained, share=trained / max(ceilings))


def cores() -> None:
    with scratch_runner(Config(realms=1)) as one, scratch_runner(Config(realms=2)) as two:
        alone, both = in_turns(one_core()(lambda: speed(one, 2)), lambda: speed(two, 2), turns=15)
    show("cores", one_realm_on_one_core=alone, two_realms=both, ratio=both / alone)


def size() -> None:
    """The terrain of the large map, 190 x 190, has 10 times the area of 60 x 60."""
    base = Config()
    for name, config in {
        "default": base,
        "10x agents": base.replace(agents=1280, env_kwargs={"size": 210}),
        "10x worlds": base.replace(envs=10 * base.envs),
    }.items():
        with scratch_runner(config) as smith:
            lines = [smith.run() for _ in range(6)][2:]
            rate = median(line["agent_steps_per_s"] for line in lines)
            show(name, microseconds_per_step=1e6 / rate, memory_mb=tree_memory() / 1e6)


if __name__ == "__main__":
    run_parts(__doc__, {"ceiling": ceiling, "cores": cores, "size": size})
