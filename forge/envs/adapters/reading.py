"""From the observation space that an environment declares to the one that a policy sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.config.fields import Config, origins
from forge.envs.masks import SHORT_MASK, could_be_mask, without_mask
from forge.spaces import ActionLayout, Padded


@dataclass(frozen=True)
class Reading:
    """How a run reads its environment."""

    as_released: bool = False
    """With architecture 1: only "action_mask" is a mask, integer spaces drop fractions, discrete
    actions are Python's integers, and what that release let pass stops nothing."""
    max_items: int = 64
    mask_key: bool | None = False
    """Whether a key "mask" that fits the actions is theirs. With None, such a key is refused."""
    floats: frozenset[tuple[Any, ...]] = frozenset()
    """The paths of the integer Boxes whose values turned out not to fit them."""

    @classmethod
    def of(cls, config: Config) -> "Reading":
        as_released = (origins(config).readings or {}).get("drops_fractions", False)
        return cls(as_released, config.max_items, config.mask_key)

    def seen(self, observations: Any, actions: spaces.Space) -> spaces.Space:
        """The space without masks and text, and with each Sequence padded."""
        space: Any = without_mask(observations)
        if self.mask_key and declares_short_mask(observations, actions) and len(space.spaces) > 1:
            space = spaces.Dict([pair for pair in space.items() if pair[0] != SHORT_MASK])
        return self._numeric(space)

    def _numeric(self, space: Any, path: tuple[Any, ...] = ()) -> Any:
        if isinstance(space, spaces.Sequence):
            items = self._numeric(space.feature_space, (*path, None))
            return Padded(items, space.stack, self.max_items)
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple([self._numeric(x, (*path, i)) for i, x in enumerate(space.spaces)])
        if isinstance(space, spaces.Dict):
            kept = [pair for pair in space.items() if not _is_text(pair[1])] or space.items()
            return spaces.Dict([(key, self._numeric(part, (*path, key))) for key, part in kept])
        if path in self.floats and isinstance(space, spaces.Box) and space.dtype != np.float32:
            return spaces.Box(-np.inf, np.inf, space.shape, np.float32)
        return space


def declares_short_mask(observations: Any, actions: spaces.Space) -> bool:
    """Whether an observation space has a key "mask" that fits the actions."""
    space = without_mask(observations)
    has_key = isinstance(space, spaces.Dict) and SHORT_MASK in space.spaces
    return has_key and could_be_mask(space[SHORT_MASK], ActionLayout(actions))  # type: ignore[index]


def text_keys(space: Any, path: str = "") -> Iterator[str]:
    """The keys that `Reading.seen` leaves out."""
    if isinstance(space, spaces.Sequence):
        yield from text_keys(space.feature_space, path)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from [f"{path}{key}"] if _is_text(part) else text_keys(part, f"{path}{key}.")


def _is_text(space: spaces.Space) -> bool:
    """Text, or a package's own space of strings, such as MiniGrid's missions."""
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"
