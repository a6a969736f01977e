"""Lists of entities: which leaves are such, their order-blind encoder, and their filter.

A list is a Box [rows, features]. A row of zeros is padding, unless a leaf beside it marks the rows.
"""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from forge.kernels.guard import can_compile
from forge.models.moments import Moments
from forge.models.policy import Spec, is_image
from forge.spaces import Leaf, Table, is_sequence

MOST_WIDTH = 64
"""The greatest width of the layers that every entity goes through."""
_MARKS = re.compile(r"(.*?)_?(?:masks?|present|valid)")


@dataclass(frozen=True)
class EntityList:
    leaf: Leaf
    marks: str | None
    """The key of the leaf [rows] that is non-zero for the rows in use."""
    is_certain: bool
    """False for a Box that may as well be a board, or a stack of frames."""
    keeps_order: bool
    """Whether the policy also gets the rows side by side, since their places may matter."""

    @property
    def only_pooled(self) -> tuple[str | None, ...]:
        """The keys that reach the policy through the entity encoder alone."""
        return () if self.keeps_order else (self.leaf.key, self.marks)

    def look_for_padding(
        self, obs: Table, rows: np.ndarray, known: dict[str, Moments]
    ) -> dict[str, Moments]:
        """Moments that tell whether it is padded, from the first rollout only: a filter that
        changed later would undo learning."""
        if self.is_certain or self.padding_key in known:
            return {}
        has_padding = ~obs[self.leaf.key][rows].any(2).all(1)
        return {self.padding_key: Moments.of(has_padding.astype(np.float32))}

    def is_padded(self, known: dict[str, Moments]) -> bool:
        return self.padding_key not in known or known[self.padding_key].mean > 0

    @property
    def padding_key(self) -> str:
        return f"@padding/{self.leaf.key}"


def entity_lists(spec: Spec) -> list[EntityList]:
    tables = [leaf for leaf in spec.leaves if _may_be_list(leaf)]
    lists = []
    for leaf in tables:
        marks = next((one.key for one in spec.leaves if _is_marks(one, leaf, tables)), None)
        # An action with a choice for each row may point at one, such as the enemy to attack.
        may_point = bool((spec.actions.branches >= leaf.shape[0]).any())
        may_point |= any(one.shape[:1] == leaf.shape[:1] for one in spec.actions.leaves)
        is_certain = is_sequence(leaf) or marks is not None
        lists.append(EntityList(leaf, marks, is_certain, may_point or not is_certain))
    return lists


def shared_gain(seen: Moments, shape: tuple[int, ...]) -> np.ndarray:
    """One gain for each feature, [features], from the row that is fullest.

    With no mean taken off, padding stays zero, and an entity looks the same in any row.
    """
    size = np.sqrt(np.broadcast_to(seen.variance + np.square(seen.mean), shape).max(0))
    return 1 / np.where(size > 0, size, 1)


class EntityEncoder(nn.Module):
    """The same two layers for every entity, then their maximum, their mean and their number."""

    def __init__(self, entities: EntityList, hidden: int) -> None:
        super().__init__()
        self.key, self.marks = entities.leaf.key, entities.marks
        width = min(hidden, MOST_WIDTH)
        first, second = nn.Linear(entities.leaf.shape[1], width), nn.Linear(width, width)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())
        self.size = 2 * width + 1

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        """[N, rows, features] -> [N, size]"""
        rows = obs[self.key].float()
        present = (rows != 0).any(2) if self.marks is None else obs[self.marks] != 0
        if can_compile(rows):  # here shapes may follow the data, so leave out the unused rows
            used = present.any(0)
            used[0] = True
            rows, present = rows[:, used], present[:, used]
        features = self.layers(rows) * present.unsqueeze(2)
        count = present.sum(1, keepdim=True).to(features.dtype)
        return torch.cat([features.amax(1), features.sum(1) / count.clamp(min=1), count.log1p()], 1)


def _may_be_list(leaf: Leaf) -> bool:
    if leaf.categorical or len(leaf.shape) != 2 or is_image(leaf):
        return False
    has_equal_rows = (leaf.low == leaf.low[0]).all() and (leaf.high == leaf.high[0]).all()
    return is_sequence(leaf) or (leaf.shape[0] > 1 and bool(has_equal_rows))


def _is_marks(marks: Leaf, leaf: Leaf, tables: list[Leaf]) -> bool:
    """Whether a leaf is "units_mask" or the like beside "units", or "mask" beside the only list."""
    fitting = [one for one in tables if one.path[:-1] == marks.path[:-1] and one.path]
    fitting = [one for one in fitting if one.shape[:1] == marks.shape and not is_sequence(one)]
    named = leaf in fitting and _MARKS.fullmatch(str(marks.path[-1]).lower())
    if not named or marks.low.min() < 0 or marks.high.max() > 1:
        return False
    if not (stem := named[1]):
        return len(fitting) == 1
    return str(leaf.path[-1]).lower().startswith(stem.removesuffix("y"))  # entity, entities
