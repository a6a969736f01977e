"""One population's share of a rollout, cut into minibatches and run through its model again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.errors import UsageError
from forge.experience.returns import NOTHING, sequences
from forge.experience.rollout import Rollout, numbered, take
from forge.experience.teams import run_teams
from forge.models.filters import RETURNS_KEY
from forge.models.model import Model
from forge.models.moments import Moments
from forge.models.policy import TEAM_KEY, Outputs

ADVANTAGE_KEY, TARGET_KEY = "@advantage", "@target"
COLUMNS = ("mask", "choices", "draws", "log_prob", "reward", "advantage", "value")
"""The columns of a rollout that a Batch is made from."""
_ROWS_AT_ONCE = 4096


@dataclass
class Batch:
    """N transitions of one population, as a loss sees them. Properties are gathered on use."""

    # The source stays out of vars() and the fields, from which a user's code may build a copy.
    __slots__ = ("__dict__", "_rows")

    population: int
    obs: dict[str, Tensor]
    """Unfiltered, [N, *shape] by leaf key."""
    mask: Tensor
    choices: Tensor
    draws: Tensor
    log_prob: Tensor
    """[N], under the weights at the start of the update."""
    reward: Tensor
    advantage: Tensor
    """[N], normalised over the population in all realms."""
    target: Tensor
    """[N], for the value."""

    @property
    def _source(self) -> "_Rows":
        if (rows := getattr(self, "_rows", None)) is None:
            raise UsageError(
                "This Batch cannot gather world, slot, tick, team_tick, terminated, the next_ "
                "fields or outputs_of. If it is a copy, read them from the original, or change "
                "the original's fields. If it is on the device, train with --no-on-device."
            )
        return rows

    def __getstate__(self) -> dict[str, Any]:
        """The fields without the source, which holds the model and a whole rollout."""
        return vars(self)

    @cached_property
    def world(self) -> Tensor:
        """[N], counted over all realms."""
        return self._source.column("world").long()

    @cached_property
    def slot(self) -> Tensor:
        """[N], the agent's slot in its world."""
        return self._source.column("slot").long()

    @cached_property
    def tick(self) -> Tensor:
        """[N], counted from the start of the realm."""
        return self._source.column("tick").long()

    @cached_property
    def team_tick(self) -> Tensor:
        """[N], counted from 0, and equal for the rows of one team in one world at one tick."""
        source = self._source
        return source.model.tensor(_team_windows(source.rollout, source.rows, 1))

    @cached_property
    def terminated(self) -> Tensor:
        """[N], whether the life ended for good. The `next_` properties then repeat the row."""
        return self._source.column("following") == NOTHING

    @cached_property
    def next_obs(self) -> dict[str, Tensor]:
        """What the life saw at its next action, or last of all if it was truncated."""
        obs = self._source.following().obs()
        if TEAM_KEY in obs:  # a row that only repeats itself must not join its team twice
            source = self._source
            ids = (one.rollout.obs[TEAM_KEY][one.rows] for one in (source, source.following()))
            obs[TEAM_KEY] = source.model.tensor(numbered(*ids))
        return obs

    @cached_property
    def next_mask(self) -> Tensor:
        """[N, logits], the legal choices at `next_obs`. All are legal after a truncation."""
        return self._source.following().column("mask")

    @cached_property
    def next_state(self) -> Tensor:
        """[N, state_size], the recurrent state at `next_obs`, as it was in acting."""
        return self._source.following().states()

    def outputs_of(self, head: str) -> Outputs:
        """The outputs of a copy of the policy among the heads, for the same rows."""
        return self._source.outputs(self.obs, head)


def batch_of(population: int, obs: dict[str, Tensor], columns: dict[str, Tensor]) -> Batch:
    """A Batch from tensors [N, ...] of the `COLUMNS`. Its advantages are not yet normalised."""
    fields = {name: columns[name] for name in COLUMNS if name != "value"}
    return Batch(population, obs, **fields, target=columns["advantage"] + columns["value"])


@dataclass
class _Rows:
    """Some rows of a rollout, as tensors on a model's device."""

    model: Model
    rollout: Rollout
    rows: np.ndarray
    steps: Sequence[int] = ()
    """For rows that are ordered by step, how many each step has."""
    ticks: int = 1
    """How far a team's memory is followed."""

    def outputs(self, obs: dict[str, Tensor], head: str | None = None) -> Outputs:
        if self.model.by_team:
            return run_teams(self.model, self.rollout, self.rows, self.ticks, head)
        return self.model(obs, self.states(), self.steps, head)

    def states(self) -> Tensor:
        """The recurrent states of the first step's rows, as they were in acting."""
        first = self.rows[: self.steps[0]] if self.steps else self.rows
        return self.model.tensor(self.rollout["state"][first, : self.model.state_size])

    def batch(self, population: int) -> Batch:
        batch = batch_of(population, self.obs(), {name: self.column(name) for name in COLUMNS})
        batch._rows = self  # type: ignore[attr-defined]
        return batch

    def obs(self) -> dict[str, Tensor]:
        return self.model.tensors(take(self.rollout.obs, self.rows))

    def column(self, name: str) -> Tensor:
        return self.model.tensor(self.rollout[name].take(self.rows, 0))

    def following(self) -> "_Rows":
        after = self.rollout["following"][self.rows]
        return _Rows(self.model, self.rollout, np.where(after == NOTHING, self.rows, after))


class Minibatches:
    """The rows that one model learns from, as runs along lives (of length 1 without memory).

    `by_team` keeps together the runs of one team in one world that cover the same ticks.
    """

    def __init__(
        self, population: int, model: Model, rollout: Rollout, bptt: int, by_team: bool
    ) -> None:
        self.population, self.model, self.rollout = population, model, rollout
        chosen = _transitions(population, rollout)
        self.rows = np.flatnonzero(chosen)
        length, following = bptt if model.state_size else 1, rollout["following"]
        by_team = by_team or model.by_team
        if by_team:
            window = rollout["tick"] // length
            following = np.where(window[following] == window, following, NOTHING)
        self._runs, self._length = _runs(chosen, following, length), length
        self._unit_of_run = _team_windows(rollout, self._runs[:, 0], length) if by_team else None
        self._dealt: list[np.ndarray] = []

    def shuffle(self, generator: np.random.Generator, minibatches: int) -> None:
        units = self._unit_of_run
        count = len(self._runs) if units is None else units.max(initial=-1) + 1
        # Dealt from a random start, so that a few rows do not all land in the first minibatch.
        dealt = (generator.permutation(count) + generator.integers(minibatches)) % minibatches
        dealt = dealt if units is None else dealt[units]
        self._dealt = [self._runs.compress(dealt == index, 0) for index in range(minibatches)]

    def draw(self, index: int, mean: float, deviation: float) -> tuple[Batch, Outputs] | None:
        """A minibatch with the model's outputs for it, or None when it is empty."""
        if not len(self._dealt[index]):
            return None
        runs = self._dealt[index]
        batch, outputs, _ = _forward(self.population, self.model, self.rollout, runs, self._length)
        batch.advantage = (batch.advantage - mean) / (deviation + 1e-8)
        return batch, outputs

    def moments(self) -> dict[str, Moments]:
        """The moments of the advantages and the targets, for the Pantheon to pool."""
        advantage, value = (self.rollout[column][self.rows] for column in ("advantage", "value"))
        return {ADVANTAGE_KEY: Moments.of(advantage), TARGET_KEY: Moments.of(advantage + value)}


def filter_moments(
    population: int, model: Model, rollout: Rollout, scale_returns: bool
) -> dict[str, Moments]:
    """What a new rollout adds to a population's observation filter and value scale."""
    if not (model.filtered or scale_returns):
        return {}
    rows = np.flatnonzero(_transitions(population, rollout))
    moments = model.measure(rollout.obs, rows)
    if scale_returns:
        moments[RETURNS_KEY] = Moments.of(rollout["earlier"][rows] + rollout["reward"][rows])
    return moments


@torch.no_grad()
def rerun(
    population: int, model: Model, rollout: Rollout, bptt: int
) -> Iterator[tuple[Batch, Outputs, np.ndarray]]:
    """All of a population's rows, last observations too, with the current outputs for them."""
    length = bptt if model.state_size else 1
    runs = _runs(rollout["player"] == population, rollout["following"], length)
    count = max(1, _ROWS_AT_ONCE // length)
    for start in range(0, len(runs), count):
        yield _forward(population, model, rollout, runs[start : start + count], length)


def transitions(population: int, model: Model, rollout: Rollout) -> tuple[Batch, np.ndarray]:
    """All of a population's finished rows, in the order of play, before they have advantages."""
    source = _Rows(model, rollout, np.flatnonzero(_transitions(population, rollout)))
    batch = source.batch(population)
    batch.advantage[:] = batch.target[:] = torch.nan
    return batch, source.rows


def _transitions(population: int, rollout: Rollout) -> np.ndarray:
    return (rollout["player"] == population) & rollout["closed"]


def _runs(chosen: np.ndarray, following: np.ndarray, length: int) -> np.ndarray:
    return np.flatnonzero(chosen)[:, None] if length == 1 else sequences(chosen, following, length)


def _team_windows(rollout: Rollout, rows: np.ndarray, ticks: int) -> np.ndarray:
    """Numbers from 0, equal for the `rows` of one team and world within a window of `ticks`."""
    team = rollout["world"][rows].astype(np.int64) * len(rollout.teams) + rollout["team"][rows]
    return np.unique(team << 32 | rollout["tick"][rows] // ticks, return_inverse=True)[1]


def _forward(
    population: int, model: Model, rollout: Rollout, runs: np.ndarray, length: int
) -> tuple[Batch, Outputs, np.ndarray]:
    """Run the model along `runs` [R, T]. The rows that it gives are ordered by step, unpadded."""
    rows, counts = runs[:, 0], []
    if model.state_size:
        # With the longest runs first, those still going are always a prefix.
        steps = runs[np.argsort((runs == NOTHING).sum(1), kind="stable")].T
        rows = steps[steps != NOTHING]
        counts = [count for count in (steps != NOTHING).sum(1).tolist() if count]
    source = _Rows(model, rollout, rows, counts, length)
    batch = source.batch(population)
    return batch, source.outputs(batch.obs), rows
