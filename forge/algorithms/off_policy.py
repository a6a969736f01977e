"""The base of algorithms that learn from a replay buffer."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from forge.algorithms.base import Algorithm
from forge.config import Config, setting
from forge.config.topology import learners
from forge.errors import UsageError
from forge.experience.batch import Joint
from forge.experience.replay_buffer import Replay, row_bytes
from forge.experience.rollout import Rollout
from forge.models.claims import definer
from forge.models.model import Model

REPLAYS_KEY = "@replays"
"""The key of the replay buffers in its saved state."""
_COPIES_WHILE_SAVING = 4

log = logging.getLogger(__name__)


class OffPolicy(Algorithm):
    """The base of algorithms with a replay buffer. A subclass writes `set_targets` and `loss`.

    Each update adds its rollout to the buffer of its realm, draws a sample, and computes its
    targets once. The `epochs` x `minibatches` steps are then plain regression on `batch.target`. So
    a step has about `replay_ratio` x `envs` x agents x `horizon` / `minibatches` rows.

    Rows are stored and drawn in pieces: what one agent, side or world did in one rollout. A
    Q(lambda) target reaches to the end of its piece at most. A buffer always holds its last
    rollout, and a replaced realm starts with an empty one.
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
        self._replays: dict[tuple[int, ...], Replay] = {}
        self._saved: dict[str, Any] = {}

    def set_targets(self, joint: Joint) -> None:
        """Give a coalition's sample its targets, as `fill_targets` does. Autograd is off."""
        raise UsageError(f"{type(self).__name__} must define set_targets(self, joint).")

    def keep(self, rollout: Rollout, lagged: bool) -> Rollout:
        kept = rollout.select(np.arange(0))
        for coalition in self.coalitions:
            for sample in self._sample(dict.fromkeys(coalition, rollout)).values():
                kept.extend(sample)
        return kept

    def keep_all(self, rollouts: Mapping[int, Rollout], lagged: bool) -> dict[int, Rollout]:
        """A coalition of unlike agents is in several rollouts, and is sampled from all at once."""
        if all(len({rollouts[p].group for p in one}) == 1 for one in self.coalitions):
            return super().keep_all(rollouts, lagged)
        if definer(type(self), "keep") is not OffPolicy:
            raise UsageError(
                f"{type(self).__name__}.keep gets agents with equal spaces, and here unlike ones "
                "learn together. Override keep_all instead."
            )
        kept = {population: one.select(np.arange(0)) for population, one in rollouts.items()}
        for coalition in self.coalitions:
            kept |= self._sample({population: rollouts[population] for population in coalition})
        return kept

    @torch.no_grad()
    def _sample(self, rollouts: dict[int, Rollout]) -> dict[int, Rollout]:
        """Store a coalition's new rows, and draw old ones with their targets."""
        played = sum(np.sum(one["closed"] & (one["player"] == p)) for p, one in rollouts.items())
        if not played:
            return {}
        replay = self._replay(tuple(rollouts))
        replay.add(rollouts)
        samples = replay.sample(self.replay_ratio * played, self.generator)
        self.set_targets(self.joint_of(samples))
        for population, buffer in replay.buffers.items():
            self.log("replay_rows", len(buffer), population)
        return samples

    def _replay(self, coalition: tuple[int, ...]) -> Replay:
        """A coalition's buffers. All populations, in all Swords, share `replay_size` evenly."""
        if coalition not in self._replays:
            capacity = max(1, self.replay_size // (learners(self.config) * len(self.entropy)))
            by = self.kept_together(coalition)
            self._replays[coalition] = replay = Replay(coalition, capacity, by)
            for population, buffer in replay.buffers.items():
                if saved := self._saved.pop(str(population), None):
                    buffer.set_state(saved)
        return self._replays[coalition]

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
        replays = {
            str(population): buffer.get_state()
            for replay in self._replays.values()
            for population, buffer in replay.buffers.items()
        }
        return self.state | {REPLAYS_KEY: self._saved | replays}

    def set_state(self, saved: dict[str, Any]) -> None:
        self._replays, self._saved = {}, saved.pop(REPLAYS_KEY, {})
        self.state = saved
