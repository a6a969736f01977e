"""What a realm is built from."""

from dataclasses import dataclass

import numpy as np

from forge.algorithms.base import Algorithm
from forge.cluster import Cluster
from forge.cluster.seeds import mix, training_seed
from forge.config import Config
from forge.envs.base import Env
from forge.envs.checks.inspection import TICKS, Inspection
from forge.envs.source import EnvSource
from forge.populations.players import Player
from forge.trinity.god import God
from forge.trinity.sword import Sword


@dataclass(frozen=True)
class WorldRange:
    """One realm's range of the run's worlds."""

    first_world: int
    worlds: int
    generation: int = 0
    """Differs from launch to launch and for each replacement, to give fresh seeds."""

    def seed(self, config: Config) -> int:
        """For the realm's own generators."""
        return mix(config.seed, self.generation, self.first_world, self.worlds)

    def inspection(self, env: Env, source: EnvSource) -> Inspection:
        """What to reset and step `env` through. It looks only at a new run's first worlds."""
        return Inspection(env, source, 0 if self.first_world or self.generation else TICKS)

    def start(self, env: Env | Inspection, config: Config) -> None:
        env.reset(training_seed(config.seed, self.generation) + self.first_world)

    def split(self, parts: int) -> list["WorldRange"]:
        """Near-equal ranges."""
        shares = np.array_split(self.first_world + np.arange(self.worlds), parts)
        return [WorldRange(int(share[0]), len(share), self.generation) for share in shares]


@dataclass(frozen=True)
class RealmSpec:
    """The same for every realm of a run. Its config has no `auto` left in it."""

    config: Config
    source: EnvSource
    cluster: Cluster
    players: list[Player]
    seats: np.ndarray
    group_of_player: np.ndarray
    god: type[God]
    sword: type[Sword]
    algorithm: type[Algorithm]
    captures_loss: bool = False
    steps_on_device: bool = False
    """These two are for a `DeviceRealm`. With the second, its gradients stay tensors."""
