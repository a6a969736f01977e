"""Evolution strategies (Salimans et al., 2017) with mirrored sampling. Only seeds travel."""

from collections.abc import Sequence

import numpy as np

from forge.algorithms.base import Algorithm
from forge.config import Affects, setting
from forge.errors import UsageError
from forge.experience.life_stats import LifeStats
from forge.models.policy import Spec


class ES(Algorithm):
    """Evolution strategies with mirrored sampling, which need no backward pass.

    Each population's slots go to `es_pairs` pairs of copies, `es_sigma` away from it. They are
    ranked by their reward per life in the rollout, or by their actions per life where the score is
    lifetime. So choose a `horizon` about as long as a life. Training's metrics are those of the
    copies, and evaluation plays the population itself.
    """

    es_pairs: int = setting(
        int,
        16,
        "mirrored perturbations per population; at most half its slots",
        low=1,
        high=1000,
        affects=Affects.LAYOUT,
    )
    es_sigma: float = setting(float, 0.1, "deviation of the perturbations", above=0)
    # One step per update, from a rollout that is long enough to tell the copies apart.
    defaults = {"envs": 32, "horizon": 256, "lr": 0.03}

    def check(self, specs: Sequence[Spec]) -> None:
        if self.config.score not in ("lifetime", "return"):
            raise UsageError(
                f"algorithm={self.name} ranks single policies, by return or lifetime and by no "
                "other score. Give --score return, which includes a side's reward."
            )

    @property
    def pairs(self) -> int:
        return self.es_pairs

    def perturbation(self, seed: int, size: int) -> np.ndarray:
        return self.es_sigma * _noise(seed, size)

    def estimate(self, stats: LifeStats, seeds: list[int], size: int) -> np.ndarray:
        """The gradient estimate with rank-based fitness shaping. Ties share a rank."""
        scores = _fitness(stats, self.config.score == "lifetime")
        ranks = (scores[:, :, None] > scores.ravel()).sum(2) / scores.size
        total = np.zeros(size, np.float32)
        for seed, pair, (plus, minus) in zip(seeds, scores, ranks, strict=True):
            if np.isfinite(pair).all():
                total -= np.float32(plus - minus) * _noise(seed, size)
        return total


def _noise(seed: int, size: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def _fitness(stats: LifeStats, by_lifetime: bool) -> np.ndarray:
    """Each copy's actions or rewards per life in one rollout, unfinished lives included.

    A life's whole return would not do: it may have begun under other perturbations.
    """
    lives = stats["survivors"] + stats.get("lives", 0)
    earned = stats["steps"] if by_lifetime else stats["rewards"]
    return np.where(stats["steps"] > 0, earned / np.maximum(lives, 1), np.nan)
