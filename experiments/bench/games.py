"""The environments of a config, as the peers take them."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces

from forge.config import Config

if TYPE_CHECKING:
    from forge.envs.survival import Survival
    from forge.models import SurvivalPolicy

_PACKAGES = {"mpe2": "mpe2", "magent2": "magent2.environments"}

# The world is imported late, so that a peer on another game does not load numba.


def make_world(config: Config, worlds: int) -> "Survival":
    from forge.envs.survival import Survival

    return Survival(worlds, **_world_keywords(config))


def make_parallel(config: Config) -> Any:
    """One PettingZoo environment."""
    if config.env == "survival":
        from forge.envs.survival.parallel import parallel_env

        return parallel_env(fixed_agents=True, **_world_keywords(config))
    family, name = config.env.removeprefix("pettingzoo:").split("/")
    return importlib.import_module(f"{_PACKAGES[family]}.{name}").parallel_env(**config.env_kwargs)


def world_policy(world: "Survival", hidden: int, recurrent: bool = False) -> "SurvivalPolicy":
    from forge.models import SurvivalPolicy
    from forge.models.policy import Spec

    team = world.teams[0]
    return SurvivalPolicy(Spec(team.observation_space, team.action_space), hidden, recurrent)


def encode(encoder: torch.nn.Module, world: "Survival") -> np.ndarray:
    """What the default policy's first layer would get, float32 [slots, size]."""
    return encoder({key: torch.from_numpy(array) for key, array in world.obs[0].items()}).numpy()


def flat_space(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def _world_keywords(config: Config) -> dict[str, Any]:
    fields = {name: getattr(config, name) for name in ("agents", "populations", "combat")}
    return fields | config.env_kwargs
