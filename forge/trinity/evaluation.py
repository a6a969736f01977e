"""Scores frozen players on unseen seeds."""

import contextlib
import os
from typing import Any

import numpy as np

from forge.cluster import Cluster, generators
from forge.config import Config
from forge.envs.base import Env
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.learn.tally import Tally, score_of, statistics
from forge.trinity.cast import Cast
from forge.trinity.match import Match
from forge.trinity.players import BASELINES, scripted
from forge.trinity.populations import divide, seating

WORLDS, TICKS, WARM_UP = 8, 2000, 200


def open_cast(run: str | os.PathLike[str], given: Config) -> Cast:
    """A RUN's players, or a baseline in every seat, with `given` over the saved config."""
    if run not in BASELINES:
        cast = Cast.open(run, given)
        if vars(given).keys() & {"env", "env_kwargs", "agents", "populations", "slots"}:
            _reseat(cast)
        return cast
    env = _probe(given)
    fresh = Cast.new(given, env)
    env.close()
    players = [scripted(player.name, player.spec, str(run)) for player in fresh.players]
    return Cast(given, players, fresh.seats)


def evaluate(
    cast: Cast,
    seed: int = 0,
    ticks: int | None = None,
    steps: int | None = None,
    worlds: int | None = None,
    deterministic: bool = False,
    source: EnvSource | None = None,
) -> dict[str, Any]:
    """Play until `ticks` or `steps` (agent-steps) are spent, and give the life statistics."""
    config, source = cast.config, source or EnvSource(cast.config)
    if ticks is None and steps is None:
        ticks = TICKS
    if worlds is None:
        worlds = _count_worlds(cast, source, steps)
    with generators.seeded(seed), Cluster("local", config.threads):
        env = source.make(worlds)
        with Match(config, env, cast.players, seating(cast.seats, env), seed, True) as match:
            tally = play(match, ticks, steps, deterministic)
    populations = {
        player.name: summarise(tally, config, np.s_[:, index])
        for index, player in enumerate(cast.players)
    }
    # As in training, opponents that do not learn are left out of the overall figures.
    scored = [index for index, player in enumerate(cast.players) if player.learns]
    overall = summarise(tally, config, np.s_[:, scored] if scored else Ellipsis)
    return {**overall, "populations": populations}


def play(
    match: Match, ticks: int | None, steps: int | None = None, deterministic: bool = False
) -> Tally:
    """Warm a persistent world up, so that not all lives are young, then tally a budget of play."""
    for _ in range(WARM_UP if match.env.persistent else 0):
        match.tick(deterministic)
    match.take_tally()
    played = acted = 0
    while played < (ticks or np.inf) and acted < (steps or np.inf):
        # A tick where nobody acts still costs, so that an empty world cannot run for ever.
        played, acted = played + 1, acted + max(1, int(match.env.acts.sum()))
        match.tick(deterministic)
    return match.take_tally()


def summarise(tally: Tally, config: Config, cells: Any = Ellipsis) -> dict[str, Any]:
    """`statistics` with the survivors. If no life ended, the return is theirs so far."""
    result = statistics(tally, config, cells)
    result["survivors"] = int(tally["survivors"][cells].sum())
    if result["return"] is None and result["survivors"]:
        result["return"] = float(tally["survivor_returns"][cells].sum()) / result["survivors"]
        result["score"] = score_of(result, config)
    return result


def _count_worlds(cast: Cast, source: EnvSource, steps: int | None) -> int:
    """A small budget goes to few worlds, so that episodes have time to end. All seats get one."""
    with contextlib.closing(source.make(1)) as env:
        agents, episodic = len(env.agents), not env.persistent
    worlds = min(WORLDS, 1 + steps // (agents * TICKS)) if steps and episodic else WORLDS
    return max(worlds, -(-len(cast.seats) // agents))


def _probe(config: Config) -> Env:
    env = EnvSource(config).make(1)
    env.reset(0)
    return env


def _reseat(cast: Cast) -> None:
    """Seat saved players in an environment that may have other agents than in training."""
    config = cast.config
    if config.built_in:
        config.populations = min(config.populations or len(cast.players), config.agents)
    env = _probe(config)
    names, seats = divide(config, env)
    env.close()
    saved = [player.name for player in cast.players]
    if any(0 < player.spec.indices < len(env.agents) for player in cast.players):
        raise UsageError("The run was trained with agent_index, so it cannot play more agents.")
    player_of = [saved.index(n) if n in saved else i % len(saved) for i, n in enumerate(names)]
    cast.seats = np.array(player_of)[seats]
