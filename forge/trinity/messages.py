"""What the roles send each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forge.experience.cohorts import Cohorts
from forge.experience.life_stats import LifeStats, add_up
from forge.experience.rollout import Rollout, take
from forge.experience.sharing import Aftermath
from forge.models.model import Weights
from forge.models.moments import Moments
from forge.spaces import Table

Figures = dict[tuple[int | None, str], np.ndarray]
"""[sum, count] by (population or None, name). The metric is the mean."""


@dataclass
class Share:
    """God to Sword, once: the slots that it acts for."""

    group: np.ndarray
    global_slot: np.ndarray
    """Each slot's number over all worlds of the run."""
    teams: np.ndarray
    sides: np.ndarray
    """The team and the side of each slot of one world."""


NO_SLOTS = Share(*np.empty((4, 0), np.int64))
"""For a Sword that has no God."""


@dataclass
class Outcome:
    """What the last tick did to the lives that played it. Arrays are [slots]."""

    reward: np.ndarray
    ended: np.ndarray
    truncated: np.ndarray
    final_obs: dict[int, Table]
    """By group. Empty unless a life was truncated."""
    aftermath: Aftermath | None = None

    def share(self, slots: np.ndarray) -> "Outcome":
        final_obs = {group: take(table, slots) for group, table in self.final_obs.items()}
        arrays = self.reward[slots], self.ended[slots], self.truncated[slots]
        return Outcome(*arrays, final_obs, self.aftermath and self.aftermath.share(slots))


@dataclass
class View:
    """God to Sword: the slots as they are now. Dicts are by group, and arrays [slots, ...]."""

    obs: dict[int, Table]
    masks: dict[int, np.ndarray]
    acts: np.ndarray
    player: np.ndarray
    tick: int
    noise: np.ndarray | None = None
    outcome: Outcome | None = None
    """None if the Sword has been told already."""

    def share(self, slots: np.ndarray) -> "View":
        obs = {group: take(table, slots) for group, table in self.obs.items()}
        masks = {group: mask[slots] for group, mask in self.masks.items()}
        noise = None if self.noise is None else self.noise[slots]
        outcome = None if self.outcome is None else self.outcome.share(slots)
        return View(obs, masks, self.acts[slots], self.player[slots], self.tick, noise, outcome)


@dataclass
class Turn:
    """What `Sword.act` gets: arrays for the N agents with equal spaces that act now."""

    obs: Table
    """Unfiltered, [N, ...] by key."""
    mask: np.ndarray
    """[N, logits], the legal choices."""
    population: np.ndarray
    """[N], ascending. League opponents and perturbed copies come after the populations."""
    state: np.ndarray
    """[N, the largest state_size], the recurrent states."""
    noise: np.ndarray | None
    """Uniform draws [N, width]; None asks for the likeliest actions."""


@dataclass
class Choice:
    """What `Sword.act` gives: the actions, with their log-probabilities and values."""

    choices: np.ndarray
    """[N, branches], counted from 0."""
    draws: np.ndarray
    """[N, dimensions], where -1..1 spans a bounded Box."""
    log_prob: np.ndarray
    """[N]. If you alter the actions, set it to match."""
    value: np.ndarray
    """[N], in the rewards' own units."""
    state: np.ndarray
    """The next recurrent states."""


@dataclass
class Broadcast:
    """Pantheon to every Sword, between updates."""

    update: int
    agent_steps: int
    weights: dict[int, Weights]
    entropy: dict[int, float]
    league_odds: dict[int, float]
    perturbations: dict[int, tuple[int, int]]
    """Each perturbed copy's seed and sign."""


@dataclass
class Report:
    """Realm to runner: a rollout's statistics and moments, and the roles' logged figures."""

    stats: LifeStats = field(default_factory=dict)
    cohorts: list[Cohorts] = field(default_factory=list)
    """Where there are episodes, each rollout's statistics by when those began."""
    moments: dict[tuple[int, str], Moments] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)
    failures: list[BaseException] = field(default_factory=list)
    """Why disciples further down were replaced."""
    compiling: float = 0.0
    """The most seconds that one process spent compiling."""
    acting_state: dict[str, Any] | None = None
    """The `state` of the first Sword that acts, if it overrides `act`."""


def add_reports(reports: Sequence[Report]) -> Report:
    return Report(
        add_up(report.stats for report in reports),
        [cohorts for report in reports for cohorts in report.cohorts],
        add_up(report.moments for report in reports),
        add_up(report.figures for report in reports),
        [failure for report in reports for failure in report.failures],
        max((report.compiling for report in reports), default=0.0),
        next((one.acting_state for one in reports if one.acting_state is not None), None),
    )


@dataclass
class Segment:
    """Realm to learning God: finished rollouts, one per group, and the update they played."""

    rollouts: dict[int, Rollout]
    update: int
    report: Report
