"""The base of algorithms that learn from a replay buffer."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from forge.algorithms.base import Algorithm
from forge.config import Config, learns_apart, setting, workers
from forge.errors import UsageError
from forge.experience.replay_buffer import ReplayBuffer, row_bytes
from forge.experience.returns import NOTHING, advantages
from forge.experience.rollout import Rollout
from forge.models.model import Model

REPLAYS_KEY = "@replays"
"""The key of the replay buffers in its saved state."""
_COPIES_WHILE_SAVING = 4

log = logging.getLogger(__name__)


class OffPolicy(Algorithm):
    """Each update adds its rollout to a replay buffer, draws a sample, and computes its targets.

    The `epochs` x `minibatches` steps are then plain regression on `batch.target`.
    """

    replay_size: int = setting(int, 500_000, "rows in the replay buffers of all realms", low=1)
    replay_ratio: float = setting(
        float, 8.0, "rows drawn from the replay buffer per new row", above=0, high=10_000
    )
    save_replay: bool = setting(
        bool, True, "put the replay buffer in checkpoints; without it a resume starts empty"
    )
    target_rate: float = setting(
        float, 0.2, "share of the way that target networks move after each step", above=0, high=1
    )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._replays: dict[int, ReplayBuffer] = {}
        self._saved: dict[str, Any] = {}

    def keep(self, rollout: Rollout, lagged: bool) -> Rollout:
        kept = rollout.select(np.arange(0))
        for population in self.entropy:  # those that learn
            rows = np.flatnonzero(rollout["player"] == population)
            if played := np.count_nonzero(rollout["closed"][rows]):
                replay = self._replay(population)
                replay.add(rollout, rows)
                sample = replay.sample(self.replay_ratio * played, self.generator)
                self.set_targets(population, sample)
                kept.extend(sample)
                self.log("replay_rows", len(replay), population)
        return kept

    def set_targets(self, population: int, sample: Rollout) -> None:
        """Fill the columns `value` and `advantage`, whose sum becomes `batch.target`."""
        raise NotImplementedError

    def fill_targets(self, sample: Rollout, taken: np.ndarray, onward: np.ndarray) -> None:
        """Set each life's targets from the Q [rows] of the actions taken, and from the values
        [rows] that stand for what follows an earlier row."""
        following = sample["following"]
        later = np.where(following == NOTHING, 0, onward[following])
        errors = sample["reward"] + self.config.gamma * later - taken
        sample["value"][:] = taken
        sample["advantage"][:] = self.traced(errors, following, sample["closed"])

    def traced(self, errors: np.ndarray, following: np.ndarray, closed: np.ndarray) -> np.ndarray:
        """Each one-step error [N] plus the later ones of its life, fading by gamma x gae_lambda.

        This is Q(lambda) with off-policy corrections (Harutyunyan et al., 2016). An error is
        measured from the value of the action that was taken, so exploring biases no target.
        """
        zeros, ones = np.zeros(len(errors), np.float32), np.ones(len(errors), np.float32)
        fading = self.config.gamma, self.config.gae_lambda
        return advantages(errors.astype(np.float32), zeros, following, closed, ones, *fading)

    def _replay(self, population: int) -> ReplayBuffer:
        """A population's replay buffer. All of them, in all Swords, share `replay_size` evenly."""
        if population not in self._replays:
            config = self.config
            swords = config.gods if learns_apart(config) else workers(config, config.realms or 1)
            capacity = max(1, self.replay_size // (swords * len(self.entropy)))
            by_team = self.by_team or self.models[population].by_team
            self._replays[population] = ReplayBuffer(capacity, by_team)
            if saved := self._saved.pop(str(population), None):
                self._replays[population].set_state(saved)
        return self._replays[population]

    # Memory and checkpoints

    def extra_memory(self, models: Sequence[Model], rows: int, available: int) -> float:
        width, held = max(map(row_bytes, models)), max(self.replay_size, rows)
        drawn = min(held, self.replay_ratio * rows)
        activations = drawn / self.config.minibatches * 4 * (width + 8 * self.config.hidden)
        copies = 1 + _COPIES_WHILE_SAVING * self.save_replay
        needed = (copies * held + 2 * drawn) * width + activations
        if needed > available:
            raise UsageError(
                f"A replay buffer of {held:,} rows needs an estimated {needed / 1e9:.1f} GB of "
                f"memory, and {available / 1e9:.1f} GB are available. Lower replay_size or envs"
                + (", or give --no-save-replay." if self.save_replay else ".")
            )
        saving = "So does each checkpoint, unless you give --no-save-replay."
        if not self.save_replay:
            saving = "Checkpoints leave it out, so a resume will not be exact."
        log.info(f"The replay buffer grows to about {held * width / 1e6:,.0f} MB. {saving}")
        return needed

    @property
    def why_inexact(self) -> str | None:
        return None if self.save_replay else "the replay buffer was not saved, and starts empty"

    def get_state(self) -> dict[str, Any]:
        if not self.save_replay:
            return self.state
        replays = {str(population): one.get_state() for population, one in self._replays.items()}
        return self.state | {REPLAYS_KEY: self._saved | replays}

    def set_state(self, saved: dict[str, Any]) -> None:
        self._replays, self._saved = {}, saved.pop(REPLAYS_KEY, {})
        self.state = saved
