"""The settings of a run: their fields, their defaults and their saved form."""

from forge.config.config import (
    Config,
    algorithm_class,
    as_given,
    code_of,
    derive,
    given_values,
    origins,
    preset_of,
    settings_of,
)
from forge.config.fields import BUDGETS, DEFAULT_SECONDS, FIELDS, NOT_BY_ALGORITHM, affecting
from forge.config.resolving import budgets_of, progress, resolve
from forge.config.settings import Affects, Setting, setting
from forge.config.topology import gpu_share, learns_apart, workers
from forge.config.values import found, need

__all__ = [
    "BUDGETS",
    "DEFAULT_SECONDS",
    "FIELDS",
    "NOT_BY_ALGORITHM",
    "Affects",
    "Config",
    "Setting",
    "affecting",
    "algorithm_class",
    "as_given",
    "budgets_of",
    "code_of",
    "derive",
    "found",
    "given_values",
    "gpu_share",
    "learns_apart",
    "need",
    "origins",
    "preset_of",
    "progress",
    "resolve",
    "setting",
    "settings_of",
    "workers",
]
