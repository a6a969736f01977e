"""What the Pantheon keeps for each population that learns."""

from dataclasses import dataclass

from forge.learn.adam import Adam
from forge.models.model import Model


@dataclass
class Learner:
    name: str
    model: Model
    optimiser: Adam
    lr: float
    entropy: float
    skips: int = 0
    """Steps in a row that were skipped for not being finite."""
