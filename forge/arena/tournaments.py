"""A tournament: of rivals, or in a cooperative game of partners."""

import os
from collections.abc import Sequence
from typing import Any

from forge.arena.fixtures import Schedule
from forge.arena.partnerships import partnerships
from forge.arena.rivalry import check_rivalry, rivals_within
from forge.arena.standings import standings
from forge.config import Config, Setting
from forge.errors import UsageError
from forge.play.entrants import expanded
from forge.play.merge import merge
from forge.runs.trust import trusting

_COUNT = Setting(int, None, "", low=1)


def tournament(
    runs: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    config: Config | None = None,
    *,
    worlds: int | None = None,
    ticks: int | None = None,
    seed: int = 0,
    ray: str = "default",
    workers: int | None = None,
    deterministic: bool = False,
    trust: bool = False,
) -> dict[str, Any]:
    """Plays runs and baselines against or beside each other, and gives their standings.

    The fields that `config` sets override the first trained entrant's world. Only a run's learning
    populations enter, each through its own `Sword.act`. `God.assign` does not apply.

    A *rotation* is the fewest worlds in which everybody has had every side. Lives in one world
    affect each other, so rotations are the independent samples: a key `NAME_interval` holds the 95%
    interval of `NAME`, as Student's t times the jackknife's standard error over them. It is None
    where too few lives ended. An entrant that never dies has its agent-steps as its lifetime.

    The result is what `--json` prints, with `cooperative`, `worlds` and `ticks`. For rivals it has:

    - `score`: what ranks the entrants.
    - `entrants`: for each in the order given, its `name`, `score`, `lifetime`, `return`,
      `side/return`, `side/KEY`, `agent_steps`, `deaths`, `survivors`, `info/KEY`, `rating` and
      `rating_sigma`. For the rating, each rotation of a duel is a game that the higher score wins.
    - `cross_play`: in row i and column j, the score of i when it plays j alone.

    For partners it has:

    - `cross_play`: the side's mean return per episode, for each ordered pair.
    - `mean_self_play`, `mean_cross_play`: the means of the diagonal and of the other cells.
    - `entrants`: each one's `name`, `self_play` and `with_others`, the rest of its row and column.
    - `episode/KEY`: all of the above for each of the episode's infos.
    - `score`, `seats`, `episodes`: what the heat map shows, the agents, and the episodes by pair.
    """
    worlds, workers = _COUNT.read("worlds", worlds), _COUNT.read("workers", workers)
    ticks, seed = _COUNT.read("ticks", ticks), Config.fields["seed"].read("seed", seed)
    schedule = Schedule(worlds, ticks, seed, ray, workers, deterministic)
    names = expanded([runs] if isinstance(runs, str | os.PathLike) else runs)
    given = trusting(config, trust)
    everyone = merge(names, given) if names else None
    if everyone is not None and everyone.cooperative:
        if not (sides := rivals_within(everyone)):
            return {"cooperative": True, **partnerships(everyone, schedule)}
        everyone = merge(names, given.replace(sides=sides))
    if everyone is None or len(names) < 2:
        raise UsageError(
            "A tournament of rivals needs two entrants or more. One RUN may be named twice. "
            "If the game's agents win together, give --sides all."
        )
    if everyone.sides_are_guessed:
        check_rivalry(everyone)
    return {"cooperative": False, **standings(everyone, schedule)}
