"""Changes to rewards: the algorithm's hook, and the cap on outliers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from forge.errors import UsageError
from forge.experience.batch import Batch
from forge.experience.minibatches import transitions
from forge.experience.returns import discounted_sums
from forge.experience.rollout import Rollout
from forge.models import outliers
from forge.models.filters import RETURNS_KEY
from forge.models.model import Model
from forge.models.moments import Moments


@torch.no_grad()
def change_rewards(
    hook: Callable[[Batch], Tensor], population: int, model: Model, rollout: Rollout, gamma: float
) -> None:
    """Put what `hook` gives in place of the rewards of one population's finished transitions."""
    batch, rows = transitions(population, model, rollout)
    if not len(rows):
        return
    given, name = hook(batch), hook.__qualname__
    shape = tuple(given.shape) if isinstance(given, Tensor | np.ndarray) else None
    if shape != rows.shape:
        found = type(given).__name__ if shape is None else f"the shape {shape}"
        raise UsageError(f"{name} must return a reward for each row, {rows.shape}, not {found}.")
    rewards = torch.as_tensor(given).float().cpu().numpy()
    if not np.isfinite(rewards).all():
        raise UsageError(
            f"{name} returned a reward that is NaN or infinite. "
            "The batch's advantage and target are NaN there, since they follow from the rewards."
        )
    rollout["reward"][rows] = rewards
    # The value is learned in units of these sums.
    discounted_sums(rollout["reward"], rollout["earlier"], rollout["following"], gamma)


def cap_outliers(population: int, model: Model, rollout: Rollout) -> None:
    """Cap rewards far beyond the value's scale."""
    rewards = rollout["reward"]
    if np.abs(rewards).max(initial=0) <= outliers.REWARD_FACTOR:
        return
    rows = np.flatnonzero((rollout["player"] == population) & (rollout["closed"] | (rewards != 0)))
    seen = model.moments.get(RETURNS_KEY, Moments())
    rewards[rows] = outliers.capped("A reward", rewards[rows], seen, outliers.REWARD_FACTOR)


class RewardWatch:
    """Refuses a loss that edits `batch.reward` and leaves what was computed from it."""

    def __init__(self) -> None:
        self._before: list[Tensor] = []
        self.is_due = False
        """Set it to have the next batch watched. Comparing makes a device wait."""

    def start(self, batch: Batch) -> None:
        watches, self.is_due = self.is_due, False
        self._before = [one.clone() for one in _watched(batch)] if watches else []

    def check(self, batch: Batch) -> None:
        """Compare with the batch that `start` got, of which this may be a copy."""
        if not (self._before and isinstance(batch, Batch)):  # a loss may pass on its own object
            return
        pairs = zip(_watched(batch), self._before, strict=True)
        same = [isinstance(now, Tensor) and torch.equal(now, was.to(now)) for now, was in pairs]
        if same == [False, True, True]:
            raise UsageError(
                "Your loss edits batch.reward, but the advantages and targets have been computed "
                "by then, and would not change. Override Algorithm.rewards "
                "(docs/guides/extending.md). "
                "For a target of your own, compute with a copy of the rewards."
            )


def _watched(batch: Batch) -> list[Tensor]:
    return [batch.reward, batch.advantage, batch.target]
