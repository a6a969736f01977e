"""The settings of a run: their fields, their defaults and their saved form."""

from forge.config.fields import Config

__all__ = ["Config"]
