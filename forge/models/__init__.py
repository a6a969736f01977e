"""Policies: the contract, the default networks, and the wrapper that filters their inputs."""

from forge.models.general import GeneralPolicy
from forge.models.survival import SurvivalEncoder, SurvivalPolicy

__all__ = ["GeneralPolicy", "SurvivalEncoder", "SurvivalPolicy"]
