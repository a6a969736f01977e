"""Caps on outliers, one of which would otherwise spoil a running scale for good."""

import logging

import numpy as np

from forge.models.moments import Moments

OBSERVATION_FACTOR, REWARD_FACTOR = 100, 1000
"""An outlier is this many times the usual size. It counts as a tenth of that."""
_USUAL_SHARE = 0.9

log = logging.getLogger(__name__)
_warned: set[str] = set()


def capped(subject: str, samples: np.ndarray, seen: Moments, factor: float) -> np.ndarray:
    """`samples` [N, ...] with their outliers cut down. If those recur, `seen` grows to fit them.

    An entry's usual size is at least 1, that of what has been seen, and that of 90% of the samples.
    """
    sizes = np.abs(samples, dtype=np.float64)
    if not (sizes > factor * _size(seen)).any():
        return samples
    limit = factor * np.maximum(_size(seen), np.quantile(sizes, _USUAL_SHARE, 0, method="lower"))
    is_wild = sizes > limit
    if is_wild.any() and subject not in _warned:
        _warned.add(subject)
        log.warning(
            f"{subject} was {samples[is_wild][sizes[is_wild].argmax()]:g}, far beyond its usual "
            "size. Learning takes such values as smaller ones, unless they recur."
        )
    return np.where(is_wild, np.sign(samples) * limit / 10, samples)


def observed_moments(key: str, obs: np.ndarray, rows: np.ndarray, seen: Moments) -> Moments:
    """The moments of `obs[rows]`, with outliers capped."""
    moments = Moments.of(obs, rows)
    # No sample is larger than this, which mostly spares a second pass.
    largest = np.abs(moments.mean) + np.sqrt(moments.squares)
    if obs.dtype == bool or (largest <= OBSERVATION_FACTOR * _size(seen)).all():
        return moments
    if max(float(obs.max()), -float(obs.min())) <= OBSERVATION_FACTOR:
        return moments
    return Moments.of(capped(f"The observation '{key}'", obs[rows], seen, OBSERVATION_FACTOR))


def _size(seen: Moments) -> np.ndarray:
    return np.maximum(1, np.sqrt(seen.variance + seen.mean**2))
