"""What one measuring process is asked to do. Every virtual environment can import this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from forge.config import Config

Mode = Literal["speed", "goal", "launch"]
Layout = dict[str, Any]
GOAL_RETURN, GOAL_WINDOW, GOAL_CAP_SECONDS = -19.5, 5, 240.0
LONG_ITERATION_SECONDS = 15.0


@dataclass(frozen=True)
class Job:
    trainer: str
    """A module of `trainers`."""
    mode: Mode
    settings: dict[str, Any]
    """Keywords of `Config`. Every trainer takes its sizes from them."""
    layout: Layout = field(default_factory=dict)
    seconds: float = GOAL_CAP_SECONDS
    """The least length of a window in speed mode, and the cap in goal mode."""

    @property
    def config(self) -> Config:
        return Config(**self.settings)


class Iteration(NamedTuple):
    """One round of playing and learning."""

    agent_steps: int
    mean_return: float | None = None
    """Per agent, over the episodes that ended in it."""


Iterate = Callable[[], Iteration]
