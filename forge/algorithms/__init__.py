"""The learning algorithms, a file each."""

from forge.algorithms.es import ES
from forge.algorithms.iql import IQL
from forge.algorithms.lives import Lives
from forge.algorithms.mappo import MAPPO
from forge.algorithms.mmd import MMD
from forge.algorithms.ppo import PPO
from forge.algorithms.qmix import QMIX
from forge.algorithms.sac import MASAC, SAC
from forge.algorithms.vdn import VDN

__all__ = ["ES", "IQL", "MAPPO", "MASAC", "MMD", "PPO", "QMIX", "SAC", "VDN", "Lives"]
