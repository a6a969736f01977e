"""Reads the observations and masks that a user hands to a loaded agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.envs.masks import OBSERVATION, flat_mask, sees_short_mask, short_mask, split_observation
from forge.errors import EnvError, UsageError
from forge.models.policy import Spec
from forge.spaces import Padded, Table, as_array

_BATCH = "A batch is a list with an item for each agent, or arrays with a row for each"


def read_observations(spec: Spec, observations: list[Any]) -> Table:
    """Observations as the environment gives them, checked: [N, *shape] by leaf key."""
    layout, count = spec.observations, len(observations)
    table, seen = layout.allocate(count), [split_observation(one)[0] for one in observations]
    if count < 2 or not layout.write_many(table, list(range(count)), seen):
        for row, one in enumerate(seen):
            try:
                layout.write(table, row, one)
            except EnvError as error:
                which = _which("observation", row, count)
                raise UsageError(f"{which} does not fit {layout.space}: {error}.") from None
    for key, array in table.items():
        if not np.isfinite(array).all():
            which = _which("observation", np.argwhere(~np.isfinite(array))[0, 0], count)
            raise UsageError(f"{which}'s key '{key}' is NaN or infinite.")
    return table


def read_masks(spec: Spec, observations: list[Any], masks: list[Any], mask_key: bool) -> np.ndarray:
    """The legal choices [N, logits]. Where a mask is None, the observation's own counts."""
    layout, count = spec.actions, len(observations)
    if len(masks) != count:
        raise UsageError(f"There are {count} observations and {len(masks)} masks.")
    legal = np.ones((count, layout.logits), bool)
    for row, (observation, given) in enumerate(zip(observations, masks, strict=True)):
        mask = _mask_in(spec, observation, mask_key) if given is None else given
        if mask is not None:
            try:
                legal[row] = flat_mask(layout, mask)
            except EnvError as error:
                which = _which("mask", row, count)
                raise UsageError(f"{which} does not fit {layout.space}: {error}.") from None
    if not legal.all():
        starts = np.cumsum(layout.branches) - layout.branches
        if stuck := np.flatnonzero(~np.logical_or.reduceat(legal, starts, 1).all(1)).tolist():
            raise UsageError(f"{_which('mask', stuck[0], count)} leaves no legal action.")
    return legal


def unstacked(batch: Any, space: spaces.Space | None = None) -> list[Any]:
    """A list as it is, or else the rows of what a Gymnasium vector environment stacks."""
    if isinstance(batch, list):
        return batch
    if isinstance(batch, Mapping):
        parts = space.spaces if isinstance(space, spaces.Dict) else {OBSERVATION: space}
        columns = [unstacked(part, parts.get(key)) for key, part in batch.items()]
        return [dict(zip(batch, row, strict=True)) for row in _side_by_side(columns)]
    if isinstance(batch, tuple):
        if isinstance(space, Padded) or all(isinstance(one, str) for one in batch):
            return list(batch)  # sequences and text do not stack
        if space is None:
            return _side_by_side([unstacked(part) for part in batch])
        if isinstance(space, spaces.Tuple) and len(batch) == len(space):
            return _side_by_side(list(map(unstacked, batch, space.spaces)))
    elif getattr(batch, "ndim", 0):
        return list(as_array(batch))
    raise UsageError(f"{_BATCH}. This one has a {type(batch).__name__} in their place.")


def _side_by_side(columns: list[list[Any]]) -> list[tuple[Any, ...]]:
    if len(lengths := sorted(set(map(len, columns)))) > 1:
        raise UsageError(f"{_BATCH}. This one has parts with {lengths[0]} and {lengths[-1]} rows.")
    return list(zip(*columns, strict=True))


def _mask_in(spec: Spec, observation: Any, mask_key: bool) -> Any:
    seen, mask = split_observation(observation)
    if mask is None and mask_key and not sees_short_mask(spec.observations, spec.actions):
        return short_mask(spec.actions, seen)
    return mask


def _which(what: str, row: int, count: int) -> str:
    return f"The {what}" if count == 1 else f"In row {row} of the batch, the {what}"
