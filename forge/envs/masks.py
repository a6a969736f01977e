"""Take action masks out of observations and infos, and flatten them to one row of logits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.errors import EnvError
from forge.spaces import ActionLayout, Layout, as_array

MASK, OBSERVATION = "action_mask", "observation"
SHORT_MASK = "mask"
"""Tianshou's name for it, which may as well mean something else. `mask_key` says which."""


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


def has_mask(observation: Any, info: Any) -> bool:
    return split_observation(observation, info)[1] is not None


def is_text(space: spaces.Space) -> bool:
    """Text, or a package's own space of strings, such as MiniGrid's missions."""
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"


def could_be_mask(space: spaces.Space, actions: ActionLayout) -> bool:
    """Whether a space has one flag or number for every choice."""
    if is_text(space):
        return False
    leaves = Layout(space).leaves
    has_categories = any(leaf.categorical and leaf.high.max() > 1 for leaf in leaves)
    return not has_categories and sum(leaf.size for leaf in leaves) == actions.logits


def short_mask(actions: ActionLayout, *holders: Any) -> Any:
    """The first "mask" in these observations or infos that has a number for every choice."""
    for holder in holders:
        if isinstance(holder, dict) and _fits(actions, holder.get(SHORT_MASK)):
            return holder[SHORT_MASK]
    return None


def sees_short_mask(observations: Layout, actions: ActionLayout) -> bool:
    """Whether a policy's space has a "mask" that cannot be the legal actions as well.

    Those stay in the space only where they are all there is to see.
    """
    parts = observations.space.spaces if isinstance(observations.space, spaces.Dict) else {}
    if SHORT_MASK not in parts:
        return False
    return len(parts) > 1 or not could_be_mask(parts[SHORT_MASK], actions)


def undecided(place: str, actions: ActionLayout) -> str:
    """The complaint about a "mask" that has two readings."""
    return (
        f"{place} '{SHORT_MASK}' fits the {actions.logits} choices, so it could be the legal "
        "actions or something else. Set --mask-key if it is non-zero where an action is legal, "
        "or --no-mask-key to treat it like any other key (in Python, mask_key=True or False)"
    )


def _fits(layout: ActionLayout, mask: Any) -> bool:
    """Whether a value has a number for every choice."""
    if mask is None or not layout.logits:
        return False
    try:
        return sum(piece.size for piece in _pieces(None, mask)) == layout.logits
    except (TypeError, ValueError, OverflowError):
        return False


def flat_mask(layout: ActionLayout, mask: Any) -> np.ndarray:
    """A mask as [logits], non-zero where legal. It is flat already, or as `space.sample` takes."""
    if type(mask) is np.ndarray and mask.shape == (layout.logits,):
        return mask
    try:
        flat = np.concatenate([np.zeros(0), *_pieces(layout.space, mask)]) != 0
    except EnvError:
        raise
    except (TypeError, ValueError, OverflowError):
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
