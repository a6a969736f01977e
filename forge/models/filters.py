"""The running scales around a policy: the observation filter, and the unit of its value."""

import numpy as np
import torch
from torch import Tensor

from forge.models.entities import EntityList, shared_gain
from forge.models.moments import Moments
from forge.models.outliers import observed_moments
from forge.models.policy import CRITIC_KEY, Spec, is_image
from forge.spaces import Table

RETURNS_KEY = "@returns"
LIMIT = 10.0
"""In deviations."""


class Filters:
    """The part of a `Model` that follows from running moments. `lists` keep their padding zero."""

    def __init__(self, spec: Spec, filtered: bool, lists: list[EntityList], device: str) -> None:
        self.device, self._lists = torch.device(device), lists
        marks = {one.marks for one in lists}
        boxes = [leaf for leaf in spec.leaves if not (leaf.categorical or is_image(leaf))]
        self.filtered = {x.key: x.shape for x in boxes if filtered and x.key not in marks}
        """The shapes of the leaves that are standardised, by key."""
        if spec.critic_size:
            self.filtered[CRITIC_KEY] = (spec.critic_size,)
        # These change in place only, since a CUDA graph keeps reading the same memory.
        self.filters = {
            k: torch.zeros(2, *size, device=device) for k, size in self.filtered.items()
        }
        """Each filtered leaf's mean and gain."""
        self.value_unit = torch.ones((), device=device)
        """`value_scale` as a tensor."""
        self.set_moments({})

    def set_moments(self, moments: dict[str, Moments]) -> None:
        """Set the filter, by leaf key, and the value scale, from `RETURNS_KEY`."""
        self.moments = moments
        for key, shape in self.filtered.items():
            seen = moments.get(key, Moments(1, 0.0, 1.0))
            pair = seen.mean, 1 / np.sqrt(seen.variance + 1e-8)
            if any(one.leaf.key == key and one.is_padded(moments) for one in self._lists):
                pair = 0.0, shared_gain(seen, shape)
            self.filters[key].copy_(self.tensor(np.array([np.full(shape, part) for part in pair])))
        returns = moments.get(RETURNS_KEY, Moments())
        # The root mean square, as the deviation of a steady stream of rewards is zero.
        self.value_scale = float(np.sqrt(returns.variance + returns.mean**2)) or 1.0
        self.value_unit.fill_(self.value_scale)

    def measure(self, obs: Table, rows: np.ndarray) -> dict[str, Moments]:
        """The moments, by key, that some rows of a rollout add to the filter."""
        moments = {
            key: observed_moments(key, obs[key], rows, self.moments.get(key, Moments()))
            for key in self.filtered
        }
        for one in self._lists:
            moments |= one.look_for_padding(obs, rows, self.moments)
        return moments

    @property
    def padding_keys(self) -> dict[str, str]:
        """For each leaf that may or may not be a padded list, the key of the moments that tell."""
        return {one.leaf.key: one.padding_key for one in self._lists if not one.is_certain}

    def standardised(self, key: str, seen: Tensor) -> Tensor:
        """One entry of an observation as the policy gets it, for a head that reads it too."""
        return standardise(seen, *self.filters[key]) if key in self.filters else seen

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the model's device."""
        if self.device.type == "cpu":
            return torch.from_numpy(array)
        return torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)

    def tensors(self, table: Table) -> dict[str, Tensor]:
        return {key: self.tensor(array) for key, array in table.items()}


def standardise(samples: Tensor, mean: Tensor, gain: Tensor) -> Tensor:
    """(samples [N, ...] - mean) * gain as float32, clipped. `mean` and `gain` are one row's."""
    return (samples.float() - mean).mul_(gain).clamp(-LIMIT, LIMIT)
