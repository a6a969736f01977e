"""Take action masks out of observations and infos, and flatten them to one row of logits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.errors import EnvError
from forge.spaces import ActionLayout, Layout, as_array

MASK, OBSERVATION = "action_mask", "observation"
SHORT_MASK = "mask"
"""Tianshou's name for it, which may as well mean something else."""


def without_mask(space: spaces.Space) -> spaces.Space:
    """The space of what `split_observation` leaves. A mask that is all there is to see stays."""
    if not isinstance(space, spaces.Dict):
        return space
    parts = [(key, part) for key, part in space.spaces.items() if key != MASK]
    if [key for key, _ in parts] == [OBSERVATION]:
        return space[OBSERVATION]
    return spaces.Dict(parts) if 0 < len(parts) < len(space.spaces) else space


def split_observation(observation: Any, info: Any = None) -> tuple[Any, Any]:
    """An environment's own observation as (what the policy sees, its mask or None)."""
    mask = None
    if isinstance(observation, dict):
        mask = observation.get(MASK)
        if OBSERVATION in observation and len(observation) == 1 + (MASK in observation):
            observation = observation[OBSERVATION]
    if mask is None and info and isinstance(info, dict):
        mask = info.get(MASK)
    return observation, mask


def short_mask(layout: Layout, seen: Any) -> Any:
    """The "mask" of what `split_observation` left, if the policy's space has it as no input."""
    if not (isinstance(seen, dict) and isinstance(layout.space, spaces.Dict)):
        return None
    is_input = SHORT_MASK in layout.space.spaces and len(layout.space) > 1
    return None if is_input else seen.get(SHORT_MASK)


def fits(layout: ActionLayout, mask: Any) -> bool:
    """Whether a value has a 0 or a 1 for every choice."""
    try:
        flat = np.concatenate([np.zeros(0), *_pieces(None, mask)])
    except (TypeError, ValueError):
        return False
    return mask is not None and flat.size == layout.logits and bool(np.isin(flat, (0, 1)).all())


def flat_mask(layout: ActionLayout, mask: Any) -> np.ndarray:
    """A mask as [logits], non-zero where legal. It is flat already, or as `space.sample` takes."""
    if type(mask) is np.ndarray and mask.shape == (layout.logits,):
        return mask
    try:
        flat = np.concatenate([np.zeros(0), *_pieces(layout.space, mask)]) != 0
    except EnvError:
        raise
    except (TypeError, ValueError):
        raise EnvError(f"key '{MASK}' is not numeric") from None
    if flat.size != layout.logits:
        raise EnvError(f"key '{MASK}' has {flat.size} entries, not {layout.logits}")
    return flat


def _pieces(space: spaces.Space | None, mask: Any) -> Iterator[np.ndarray]:
    nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if isinstance(space, spaces.Box):
        return
    if mask is None and space is not None:
        yield np.ones(ActionLayout(space).logits)
    elif isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        for key in sorted(space.spaces, key=str):
            yield from _pieces(space[key], mask.get(key))
    elif isinstance(space, spaces.Tuple) and nested and len(mask) == len(space):
        for part, piece in zip(space.spaces, mask, strict=True):
            yield from _pieces(part, piece)
    elif isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        # Gymnasium's convention: 0 and 1 force that value, and 2 leaves it free.
        if (forced := as_array(mask).ravel()).dtype == bool:
            raise EnvError(
                f"key '{MASK}' is boolean, and for MultiBinary actions that forces every switch "
                "(0 off, 1 on) and leaves no choice. Give 2 for a switch that is free: "
                "np.where(usable, 2, 0)"
            )
        yield np.stack([forced != 1, forced != 0], 1).ravel()
    elif nested:
        for piece in mask:
            yield from _pieces(None, piece)
    else:
        yield as_array(mask).astype(float).ravel()
