"""How a wrapped environment is read, and the observation space that a policy then sees."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.config import Config, origins
from forge.envs.masks import SHORT_MASK, could_be_mask, is_text, without_mask
from forge.spaces import ActionLayout, Layout, Padded


@dataclasses.dataclass(frozen=True)
class Reading:
    """All that decides a network's shape besides the declared spaces. None is not yet decided."""

    max_items: int = 64
    interface: str | None = None
    """For Gymnasium's methods: "gym" is one agent, and the others in `recognition` are several."""
    mask_method: bool | None = None
    """Whether the legal actions come from a method or an attribute."""
    mask_key: bool | None = None
    """Whether a key "mask" that fits the actions is theirs. With None, such a key is refused."""
    floats: Sequence[str] | None = None
    """The keys of the integer Boxes that are read as floats."""
    drops_fractions: bool = False
    """Whether a value is cast to its space's integers even if that changes it."""

    @classmethod
    def of(cls, config: Config) -> "Reading":
        """What the settings decide, and then the readings of the run that the config comes from."""
        reading = cls(config.max_items, **(origins(config).readings or {}))
        if config.mask_key is not None:
            return dataclasses.replace(reading, mask_key=config.mask_key)
        return reading

    def saved(self, **instead: Any) -> dict[str, Any]:
        """The JSON values that a config's origins hold as `readings`."""
        return {name: value for name, value in vars(self).items() if name != "max_items"} | instead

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
            kept = [pair for pair in space.items() if not is_text(pair[1])] or space.items()
            return spaces.Dict([(key, self._numeric(part, (*path, key))) for key, part in kept])
        key = ".".join(map(str, path)) or Layout.root
        is_widened = key in (self.floats or ()) and isinstance(space, spaces.Box)
        if is_widened and space.dtype != np.float32:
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
            yield from [f"{path}{key}"] if is_text(part) else text_keys(part, f"{path}{key}.")
