"""A round: one minibatch's gradients from all realms, and the step that follows."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Round:
    """One gradient step, which an algorithm plans and the Pantheon sends to the Swords."""

    epoch: int
    """Counted from 0. The rows are dealt into minibatches anew when it changes."""
    minibatch: int
    """Counted from 0 within the epoch."""
    advantages: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Each population's mean and deviation over all realms. The Pantheon fills it in."""
    weights: dict[int, np.ndarray] = field(default_factory=dict)
    """By population, the flat weights that moved in the last round. The Pantheon fills it in."""
    populations: Collection[int] | None = None
    """The populations that learn, or None for all. The others' weights and optimisers rest."""
    groups: Collection[str] | None = None
    """The parameter groups that step, or None for all."""
