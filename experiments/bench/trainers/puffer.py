"""PufferLib's trainer on its own C Breakout with its own LSTM policy, at Forge's batch sizes."""

import contextlib
import os
import sys
from collections.abc import Iterator

import torch
from pufferlib import pufferl

from experiments.bench.job import Iterate, Iteration, Job, sizes

PACKAGES = ("pufferlib", "torch")
GAME = "puffer_breakout"


@contextlib.contextmanager
def start(job: Job) -> Iterator[tuple[Iterate, dict]]:
    config, workers = job.config, job.layout["workers"]
    torch.set_num_threads(job.layout["threads"])
    sys.setdlopenflags(os.RTLD_LAZY)  # the game is built without its graphics library
    pufferl.ADVANTAGE_CUDA = False  # it assumes a GPU wherever nvcc is installed
    del sys.argv[1:]  # load_config reads the command line
    settings = pufferl.load_config(GAME)
    agents = config.envs * config.agents
    batch = agents * config.horizon
    settings["env"]["num_envs"] = agents // max(1, workers)
    settings["vec"] = {"num_envs": 1, "backend": "PufferEnv"}
    if workers:
        settings["vec"] = {"num_envs": workers, "backend": "Multiprocessing", "overwork": True}
        settings["vec"] |= {"num_workers": "auto", "batch_size": "auto"}
    settings["train"] |= {
        "env": GAME,
        "device": "cpu",
        "optimizer": "adam",  # as Forge does; its default, Muon, costs more
        "learning_rate": config.lr,
        "torch_deterministic": False,
        "update_epochs": config.epochs,
        "batch_size": batch,
        "bptt_horizon": min(config.bptt, config.horizon),
        "minibatch_size": batch // config.minibatches,
        "max_minibatch_size": job.layout["pass_size"],
    }
    env = pufferl.load_env(GAME, settings)
    if not workers:
        env.agents_per_batch = agents  # the trainer needs it, and only the other backends set it
    trainer = pufferl.PuffeRL(settings["train"], env, pufferl.load_policy(settings, env))

    def iterate() -> Iteration:
        before = trainer.global_step
        trainer.evaluate()
        trainer.train()
        return Iteration(trainer.global_step - before)

    try:
        yield iterate, sizes([tensor.shape for tensor in trainer.policy.parameters()])
    finally:
        trainer.utilization.stop()
        env.close()
