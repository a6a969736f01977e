"""Which agent holds which slot in one world of a wrapped environment."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forge.envs.games import Agent
from forge.envs.masks import MASK

MOST_INFOS = 256
"""Names past this many are dropped, in case an environment invents new ones for ever."""


@dataclass
class Seating:
    """A world's bookkeeping, in plain values. A *seat* is a slot counted within its world."""

    seed: int = 0
    episodes: int = 0
    seats: dict[Agent, int] = field(default_factory=dict)
    """Of the living, including those that rest."""
    moving: list[Agent] = field(default_factory=list)
    fillers: dict[Agent, Any] = field(default_factory=dict)
    infos: dict[Agent, dict[str, float]] = field(default_factory=dict)
    """The latest numeric infos of each life."""

    def next_seed(self) -> int:
        """The world's own seed first, and then a stream that no neighbouring world shares."""
        self.episodes += 1
        if self.episodes == 1:
            return self.seed % 2**32
        # 31 bits, for games that hand the seed to C.
        return int(np.random.SeedSequence([self.seed, self.episodes]).generate_state(1)[0]) >> 1

    def note(self, agent: Agent, info: Any, path: str = "") -> None:
        """Keep an info's finite numbers, with nested names joined by a slash."""
        if not isinstance(info, dict):
            return
        latest = self.infos.setdefault(agent, {})
        for key, value in info.items():
            if isinstance(value, np.ndarray | np.bool_) and value.size == 1:
                value = value.item()
            if key == MASK:
                continue
            if isinstance(value, dict):
                self.note(agent, value, f"{path}{key}/")
            elif isinstance(value, float | int | numbers.Real) and math.isfinite(value):
                name = f"{path}{key}"
                if len(latest) < MOST_INFOS or name in latest:
                    latest[name] = float(value)
