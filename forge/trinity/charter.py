"""What a realm is told when it is founded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forge.cluster import Cluster
from forge.config import Config
from forge.envs.base import Env
from forge.envs.source import EnvSource
from forge.trinity.players import Player
from forge.trinity.seeds import mix, training_seed


@dataclass(frozen=True)
class Plot:
    """One realm's range of the run's worlds."""

    first_world: int
    worlds: int
    generation: int = 0
    """Differs from launch to launch and for each replacement, to give fresh seeds."""

    def seed(self, config: Config) -> int:
        """For the realm's own generators."""
        return mix(config.seed, self.generation, self.first_world, self.worlds)

    def start(self, env: Env, config: Config) -> None:
        env.reset(training_seed(config.seed, self.generation) + self.first_world)

    def split(self, parts: int) -> list["Plot"]:
        """Near-equal ranges."""
        shares = np.array_split(self.first_world + np.arange(self.worlds), parts)
        return [Plot(int(share[0]), len(share), self.generation) for share in shares]


@dataclass(frozen=True)
class Charter:
    """The same for every realm of a run. Its config has no `auto` left in it."""

    config: Config
    source: EnvSource
    cluster: Cluster
    players: list[Player]
    seats: np.ndarray
    group_of_player: np.ndarray
    god: Any
    sword: Any
