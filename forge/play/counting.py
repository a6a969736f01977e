"""How long a match is played, and which of its lives count."""

import logging

import numpy as np

from forge.errors import UsageError
from forge.experience.life_stats import LifeStats, add_up, of_survivors
from forge.play.match import Match

WARM_UP = 200
LONGEST_EPISODE = 100_000
_PATIENCE = 4_000_000
"""Ticks times slots, after which worlds that have ended no episode are taken to have none."""
_BY_TICKS = "--ticks, or --eval-ticks in training"

log = logging.getLogger(__name__)


def play(
    match: Match, ticks: int | None, steps: int | None = None, deterministic: bool = False
) -> LifeStats:
    """The statistics of so many ticks or agent-steps, after a persistent world's warm-up."""
    if match.env.persistent:
        for _ in range(WARM_UP):
            match.tick(deterministic)
    match.take_stats()
    played = acted = 0
    while played < (ticks or np.inf) and acted < (steps or np.inf):
        # A tick where nobody acts still costs, so that an empty world cannot run for ever.
        played, acted = played + 1, acted + max(1, int(match.env.acts.sum()))
        match.tick(deterministic)
    stats = match.take_stats()
    if "episodes" in stats and stats["survivor_steps"].sum() > stats["steps"].sum() / 2:
        log.warning(
            "Most steps were in lives that had not ended when the ticks or steps ran out, so the "
            "means are those of the short episodes. Without that budget, all are played out."
        )
    return stats


def play_episodes(match: Match, episodes: int, deterministic: bool = False) -> LifeStats:
    """The statistics of so many episodes: each world's first ones, in equal shares.

    The first to end, whichever world they were in, would be the short ones.
    """
    refuse_persistent(match.env.persistent)
    stats = _whole_episodes(match, episodes, 0, LONGEST_EPISODE, deterministic)
    if stats["survivors"].any():
        raise UsageError(
            f"An episode has not ended in {LONGEST_EPISODE:,} ticks. Give the environment a "
            f"time limit, or give {_BY_TICKS}."
        )
    return stats


def play_out(match: Match, ticks: int, episodes: int, deterministic: bool = False) -> LifeStats:
    """Play at least so many ticks and episodes, and let each world finish its last episode.

    A persistent world plays just the ticks. Lives that are cut at the limit count as they are.
    """
    if match.env.persistent:
        return play(match, ticks, None, deterministic)
    patience = int(np.clip(_PATIENCE // match.env.slots, ticks, max(ticks, LONGEST_EPISODE)))
    stats = _whole_episodes(match, max(episodes, match.env.worlds), ticks, patience, deterministic)
    if not stats["survivors"].any():
        return stats
    limit = LONGEST_EPISODE if np.any(stats.get("episodes")) else patience
    log.warning(
        f"Episodes were cut after {limit:,} ticks, and count with what they had earned by then. "
        f"For a game that never ends, give {_BY_TICKS}."
    )
    parts = {"lives": "survivors", "steps": "survivor_steps", "returns": "survivor_returns"}
    return add_up([stats, {f"whole_{name}": stats[key] for name, key in parts.items()}])


def refuse_persistent(persistent: bool) -> None:
    if persistent:
        raise UsageError(f"This world never resets, so it has no episodes. Give {_BY_TICKS}.")


def _whole_episodes(
    match: Match, episodes: int, ticks: int, patience: int, deterministic: bool
) -> LifeStats:
    """Count each world up to the end of an episode that completes its share and the ticks.

    An episode is cut after LONGEST_EPISODE ticks, or after `patience` while none has ended. Only
    its lives are among the survivors.
    """
    worlds = match.env.worlds
    left = episodes // worlds + (np.arange(worlds) < episodes % worlds)
    counts, began, played = left > 0, np.zeros(worlds), 0
    total: LifeStats = {}
    while counts.any():
        match.tick(deterministic)
        played, stats = played + 1, match.take_stats()
        ended = stats["episodes"].any(1) if "episodes" in stats else np.zeros(worlds, bool)
        left, began = left - ended, np.where(ended, played, began)
        cut = counts & (played - began >= (LONGEST_EPISODE if began.any() else patience))
        living = of_survivors(stats)
        counted = {k: sums * (cut if k in living else counts)[:, None] for k, sums in stats.items()}
        total = add_up([total, counted])
        counts &= ~cut & ~(ended & (left <= 0) & (played >= ticks))
    return total
