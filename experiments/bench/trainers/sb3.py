"""Stable-Baselines3's PPO with one policy for all agents."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from gymnasium import Space
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from experiments.bench.job import Iterate, Iteration, Job, sizes
from experiments.bench.trainers.vector_envs import GamesVecEnv, PooledVecEnv, WorldVecEnv

PACKAGES = ("stable-baselines3", "torch", "pettingzoo", "mpe2")


class Trunk(BaseFeaturesExtractor):
    """The default policy's two shared layers, after its encoder unless the VecEnv has run that."""

    def __init__(self, space: Space, encoder: nn.Module, hidden: int) -> None:
        super().__init__(space, hidden)
        self.encoder = encoder
        self.layers = nn.Sequential(
            nn.Linear(encoder.size, hidden), nn.ReLU(True), nn.Linear(hidden, hidden), nn.ReLU(True)
        )

    def forward(self, obs: Any) -> Tensor:
        return self.layers(self.encoder(obs) if isinstance(obs, dict) else obs)


class TrunkPolicy(ActorCriticPolicy):
    """Hands the trunk its bytes as they are, where the base class would make floats of them."""

    def extract_features(self, obs: Any, features_extractor: Any = None) -> Tensor:
        return self.features_extractor(obs)

    def predict_values(self, obs: Any) -> Tensor:
        return self.value_net(self.features_extractor(obs))


@contextlib.contextmanager
def start(job: Job) -> Iterator[tuple[Iterate, dict]]:
    config, layout = job.config, job.layout
    torch.set_num_threads(layout["threads"])
    if config.env == "survival":
        env = WorldVecEnv(config, encoded=layout["stores"] == "floats")
        policy = TrunkPolicy
        network = {
            "net_arch": [],
            "features_extractor_class": Trunk,
            "features_extractor_kwargs": {"encoder": env.encoder, "hidden": config.hidden},
        }
    else:
        workers = layout["workers"]
        env = PooledVecEnv(config, workers) if workers else GamesVecEnv(config, config.envs)
        policy, network = ActorCriticPolicy, {"net_arch": [config.hidden] * 2}
    batch = env.num_envs * config.horizon
    model = PPO(
        policy,
        env,
        learning_rate=config.lr,
        n_steps=config.horizon,
        batch_size=math.ceil(batch / config.minibatches),
        n_epochs=config.epochs,
        gamma=config.gamma,
        gae_lambda=config.gae_lambda,
        clip_range=config.clip,
        ent_coef=config.entropy,
        vf_coef=config.value_weight / 2,  # Forge's value loss has the half inside
        max_grad_norm=config.max_grad_norm,
        policy_kwargs=network,
        seed=config.seed,
        device="cpu",
    )
    model.set_logger(Logger(None, []))

    def iterate() -> Iteration:
        before = model.num_timesteps
        model.learn(batch, log_interval=None, reset_num_timesteps=False)
        return Iteration(model.num_timesteps - before)

    yield iterate, sizes([tensor.shape for tensor in model.policy.parameters()])
