"""Which agent holds which slot in one world of a wrapped environment."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forge.envs.adapters.games.game import Agent
from forge.envs.masks import MASK

MOST_INFOS = 256
"""Names past this many are dropped, in case an environment invents new ones for ever."""
_LARGEST = float(np.finfo(np.float32).max)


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
            if isinstance(value, dict):
                self.note(agent, value, f"{path}{key}/")
                continue
            if not isinstance(value, float | int):
                if key == MASK or math.prod(getattr(value, "shape", (0,))) != 1:
                    continue
                value = value.item()
            if isinstance(value, float | int) and abs(value) <= _LARGEST:
                name = f"{path}{key}"
                if len(latest) < MOST_INFOS or name in latest:
                    latest[name] = float(value)
