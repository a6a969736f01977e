"""What the Pantheon keeps for each population that learns."""

from dataclasses import dataclass

from forge.models.model import Model
from forge.populations.adam import Adam
from forge.populations.torch_optimiser import TorchOptimiser


@dataclass
class Learner:
    name: str
    model: Model
    optimiser: Adam | TorchOptimiser
    lr: float
    entropy: float
    skips: int = 0
    """Steps in a row that were skipped for not being finite."""
