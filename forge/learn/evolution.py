"""Evolution strategies with mirrored perturbations. Only their seeds travel."""

import numpy as np

from forge.learn.tally import Tally


def perturbation(seed: int, size: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def fitness(tally: Tally, by_lifetime: bool) -> np.ndarray:
    """Each player's actions or rewards per life in one rollout, unfinished lives included.

    A life's whole return would not do: it may have begun under other perturbations.
    """
    lives = tally["survivors"] + tally.get("lives", 0)
    earned = tally["steps"] if by_lifetime else tally["rewards"]
    return np.where(tally["steps"] > 0, earned / np.maximum(lives, 1), np.nan)


def descent_direction(scores: np.ndarray, seeds: list[int], size: int) -> np.ndarray:
    """The summed gradient of the loss [size], from the scores [pairs, 2] of + and - each seed.

    Scores count by their rank only, and equal scores by the same rank.
    """
    ranks = (scores[:, :, None] > scores.ravel()).sum(2) / scores.size
    total = np.zeros(size, np.float32)
    for seed, pair, (plus, minus) in zip(seeds, scores, ranks, strict=True):
        if np.isfinite(pair).all():
            total -= np.float32(plus - minus) * perturbation(seed, size)
    return total
