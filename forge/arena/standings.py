"""A tournament: its scores with their intervals, its cross-play matrix and its ratings."""

import functools
import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from openskill.models import PlackettLuce

from forge.arena.fixtures import BATCH_ROTATIONS, TICKS, play_merges
from forge.config import Config, Setting
from forge.errors import UsageError
from forge.experience.life_stats import LifeStats, add_up
from forge.play.evaluation import summarise
from forge.play.merge import merge
from forge.runs.trust import trusting

CONFIDENCE = 0.95
_COUNT = Setting(int, None, "", low=1)

Duels = dict[tuple[int, int], LifeStats]
"""For each pair of entrants, the sums [rotations, 2] of the worlds that they had to themselves."""


def tournament(
    runs: Sequence[str | os.PathLike[str]],
    config: Config | None = None,
    *,
    worlds: int | None = None,
    ticks: int | None = None,
    seed: int = 0,
    ray: str = "default",
    workers: int | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Play RUNs and baselines against each other on unseen seeds. Gives what `--json` prints.

    The fields that `config` sets override the first trained entrant's world.
    """
    if isinstance(runs, str | os.PathLike) or len(runs) < 2:
        raise UsageError("A tournament needs two entrants or more. One RUN may be named twice.")
    worlds, workers = _COUNT.read("worlds", worlds), _COUNT.read("workers", workers)
    ticks, seed = _COUNT.read("ticks", ticks), Config.fields["seed"].read("seed", seed)
    everyone = merge([os.fspath(run) for run in runs], trusting(config, trust))
    config, count = everyone.config, len(runs)

    pairs = list(itertools.combinations(range(count), 2))
    merges = [everyone.among(pair) for pair in pairs]
    all_at_once = count > 2 and not everyone.two_sided
    # An interval needs two rotations.
    size = merges[0].rotation_worlds
    rotations = max(2, math.ceil(worlds / size)) if worlds else BATCH_ROTATIONS
    sums = play_merges(merges + [everyone] * all_at_once, rotations, ticks, seed, ray, workers)
    duels = dict(zip(pairs, sums, strict=False))
    overall = sums[-1] if all_at_once else _round_robin(duels, count)

    entrants = [
        {"name": name, **_measure(overall, index, config), "rating": mu, "rating_sigma": sigma}
        for index, (name, (mu, sigma)) in enumerate(
            zip(everyone.names, _rate(duels, count, config), strict=True)
        )
    ]
    cells = {
        (pair[side], pair[1 - side]): _measure(stats, side, config)
        for pair, stats in duels.items()
        for side in (0, 1)
    }
    matrices = {
        name: [[cells.get((i, j), {}).get(key) for j in range(count)] for i in range(count)]
        for name, key in (("cross_play", "score"), ("cross_play_interval", "score_interval"))
    }
    played = {"worlds": rotations * size, "ticks": ticks or TICKS}
    return {"entrants": entrants, **matrices, **played}


def _measure(stats: LifeStats, entrant: int, config: Config) -> dict[str, Any]:
    """One entrant's life statistics with intervals, from sums [rotations, entrants]."""
    rows = np.arange(len(stats["steps"]))
    result = summarise(stats, config, np.s_[:, entrant])
    without_each = [summarise(stats, config, np.s_[rows != left, entrant]) for left in rows]
    # With no death, lifetime only counts the steps played, and would seem to be known exactly.
    all_saw_deaths = all(rest["deaths"] for rest in without_each)
    for key in "score", "lifetime", "return":
        interval = jackknife(result[key], [rest[key] for rest in without_each])
        if interval and (config.score if key == "score" else key) == "lifetime":
            interval = [max(0.0, interval[0]), interval[1]] if all_saw_deaths else None
        result[f"{key}_interval"] = interval
    return result


def jackknife(estimate: float | None, without_each: Sequence[float | None]) -> list[float] | None:
    """[low, high] around an estimate, from its values with each sample left out in turn.

    For a mean this is the usual t interval. It also suits ratios of sums, such as lifetime, where
    a mean over worlds would be ruled by the worlds with the fewest deaths.
    """
    if estimate is None or len(without_each) < 2 or None in without_each:
        return None
    freedom = len(without_each) - 1
    half = student_t(freedom) * float(np.sqrt(freedom * np.var(np.array(without_each))))
    return [estimate - half, estimate + half]


@functools.cache
def student_t(freedom: int) -> float:
    """The t for which -t..t holds `CONFIDENCE` of Student's distribution."""
    # With t = sqrt(freedom) * tan(angle), the density is a power of a cosine on a finite range.
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:])))


def _round_robin(duels: Duels, count: int) -> LifeStats:
    """Every entrant's duels added up, [rotations, entrants]."""
    return add_up(
        {name: sums @ np.eye(count)[list(pair)] for name, sums in stats.items()}
        for pair, stats in duels.items()
    )


def _rate(duels: Duels, count: int, config: Config) -> list[tuple[float, float]]:
    """Each entrant's (mu, sigma). A duel's rotation is a game, won by the higher score."""
    model = PlackettLuce(tau=0.0)  # frozen policies do not drift
    ratings = [model.rating() for _ in range(count)]
    for rotation in range(len(duels[0, 1]["steps"])):
        for (first, second), stats in duels.items():
            scores = [summarise(stats, config, np.s_[rotation, side])["score"] for side in (0, 1)]
            if None not in scores:
                ranks: list[float] = [int(score < max(scores)) for score in scores]
                teams = [[ratings[first]], [ratings[second]]]
                (ratings[first],), (ratings[second],) = model.rate(teams, ranks=ranks)
    return [(rating.mu, rating.sigma) for rating in ratings]
