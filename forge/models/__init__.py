"""Policies: the contract, the default networks, and the wrapper that filters their inputs."""

from forge.models.general import GeneralPolicy
from forge.models.survival import SurvivalPolicy
from forge.models.survival_encoder import SurvivalEncoder

__all__ = ["GeneralPolicy", "SurvivalEncoder", "SurvivalPolicy"]
