"""What one measuring process is asked to do. Every virtual environment can import this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from forge.config import Config

Mode = Literal["speed", "goal", "launch"]
Unit = Literal["agent_steps", "env_steps"]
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
    unit: Unit = "agent_steps"
    """What a speed counts: a field of `Iteration`."""

    @property
    def config(self) -> Config:
        return Config(**self.settings)


class Iteration(NamedTuple):
    """One round of playing and learning."""

    agent_steps: int
    mean_return: float | None = None
    """Per agent, over the episodes that ended in it."""
    env_steps: int = 0
    """Ticks of all worlds, from the trainers that are compared by them."""


Iterate = Callable[[], Iteration]


def sizes(shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The facts of a network with weights of these shapes, which uses each matrix once a step."""
    matrices = [shape for shape in shapes if len(shape) == 2]
    return {
        "parameters": sum(map(math.prod, shapes)),
        "multiply_adds": sum(map(math.prod, matrices)),
    }
