"""RLlib's PPO with one policy for all agents, through PettingZoo."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from experiments.bench import games
from experiments.bench.isolation import require_isolation
from experiments.bench.job import Iterate, Iteration, Job, sizes
from forge.config import Config

PACKAGES = ("ray", "torch", "pettingzoo", "mpe2", "magent2")
POLICY = "shared"


class FlatGame(MultiAgentEnv):
    """A ParallelEnv with flat observations, which RLlib handles fastest."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        config = Config(**settings)
        self.game = game = games.make_parallel(config)
        self.agents = self.possible_agents = list(game.possible_agents)
        self.encoder = None
        if config.env == "survival":
            self.encoder = games.world_policy(game.world, config.hidden).encoder
            size = self.encoder.size
        else:
            size = math.prod(game.observation_space(self.agents[0]).shape)
        self.observation_spaces = dict.fromkeys(self.agents, games.flat_space(size))
        self.action_spaces = {agent: game.action_space(agent) for agent in self.agents}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        return self._flat(self.game.reset(seed=seed)[0]), {}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        obs, rewards, terminated, truncated, _ = self.game.step(actions)
        over = not self.game.agents
        truncated["__all__"] = over and any(truncated.values())
        terminated["__all__"] = over and not truncated["__all__"]
        return self._flat(obs), rewards, terminated, truncated, {}

    def _flat(self, obs: dict[str, Any]) -> dict[str, np.ndarray]:
        if self.encoder is not None:
            return dict(zip(self.agents, games.encode(self.encoder, self.game.world), strict=True))
        return {agent: seen.flatten() for agent, seen in obs.items()}


@contextlib.contextmanager
def start(job: Job) -> Iterator[tuple[Iterate, dict]]:
    require_isolation()
    torch.set_num_threads(job.layout["threads"])
    agents = len(FlatGame(job.settings).agents)
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        # The harness shares out the cores, so Ray must never make a runner wait for one.
        ray.init(address="local", include_dashboard=False, num_cpus=job.layout["runners"] + 1)
        algorithm = _ppo(job, agents).build_algo()
        stack.callback(algorithm.stop)
        counted = 0

        def iterate() -> Iteration:
            nonlocal counted
            played = algorithm.train()["env_runners"]
            before, counted = counted, int(played["num_module_steps_sampled_lifetime"][POLICY])
            total = played.get("episode_return_mean", math.nan)
            return Iteration(counted - before, None if math.isnan(total) else float(total) / agents)

        weights = algorithm.learner_group.get_weights()[POLICY].values()
        yield iterate, sizes([tensor.shape for tensor in weights])


def _ppo(job: Job, agents: int) -> PPOConfig:
    config, runners = job.config, job.layout["runners"]
    envs_each = math.ceil(config.envs / max(1, runners))
    ticks = envs_each * max(1, runners) * config.horizon
    minibatch = job.layout.get("minibatch_size", math.ceil(ticks * agents / config.minibatches))
    lr = job.layout.get("lr", config.lr)
    if config.anneal_steps:
        lr = [[0, lr], [config.anneal_steps // agents, lr / 10]]
    network = DefaultModelConfig(
        fcnet_hiddens=[config.hidden] * 2,
        fcnet_activation="relu" if config.env == "survival" else "tanh",
        vf_share_layers=config.env == "survival",
    )
    episodes_each = envs_each * config.horizon // config.env_kwargs.get("max_cycles", 1)
    return (
        PPOConfig()
        .environment(FlatGame, env_config=job.settings, disable_env_checking=True)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=envs_each,
            rollout_fragment_length=config.horizon,
            sample_timeout_s=600,
        )
        .multi_agent(policies={POLICY}, policy_mapping_fn=lambda *_, **__: POLICY)
        .rl_module(model_config=network)
        .training(
            train_batch_size_per_learner=ticks,
            minibatch_size=minibatch,
            num_epochs=config.epochs,
            lr=lr,
            gamma=config.gamma,
            lambda_=config.gae_lambda,
            clip_param=config.clip,
            entropy_coeff=config.entropy,
            vf_loss_coeff=config.value_weight / 2,  # Forge's value loss has the half inside
            vf_clip_param=math.inf,
            use_kl_loss=False,
            grad_clip=config.max_grad_norm,
            grad_clip_by="norm",  # per tensor, so that unscaled values do not drown the actor
        )
        # Its check compares the minibatch, in agent-steps, with the batch, in ticks.
        .experimental(_validate_config=False)
        .reporting(metrics_num_episodes_for_smoothing=max(1, episodes_each))
        .debugging(seed=config.seed, log_sys_usage=False)
    )
