"""Scores frozen players on unseen seeds."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from forge import generators
from forge.cluster import Cluster
from forge.config import Affects, Config, affecting, found, given_values, preset_of
from forge.config.scores import is_of_episodes
from forge.envs.base import Env
from forge.envs.source import EnvSource
from forge.envs.stack import first_part
from forge.errors import UsageError
from forge.experience.episode_score import episode_score, missing_score
from forge.experience.life_stats import LifeStats, episode_statistics, score_of, statistics
from forge.models.policy import INDEX_KEY
from forge.play.counting import play, play_episodes, play_out
from forge.play.lineup import Lineup
from forge.play.match import Match
from forge.populations.map_sizes import sized_for
from forge.populations.mapping import divide
from forge.populations.players import BASELINES, is_random, scripted
from forge.spaces import Table

WORLDS, TICKS, EPISODES = 8, 2000, 100

log = logging.getLogger(__name__)


def open_lineup(run: str | os.PathLike[str], given: Config) -> Lineup:
    """A RUN's players, or a baseline in every seat, with `given` over the saved config."""
    if run not in BASELINES:
        lineup = Lineup.open(run, given)
        if given_values(given).keys() & affecting(Affects.WORLD):
            _reseat(lineup)
        return lineup
    source = EnvSource(given)
    with source.probe() as env:
        fresh = Lineup.new(source.config, env)
    players = [scripted(player.name, player.spec, str(run)) for player in fresh.players]
    return Lineup(fresh.config, players, fresh.seats)


def evaluate(
    lineup: Lineup,
    seed: int = 0,
    ticks: int | None = None,
    steps: int | None = None,
    worlds: int | None = None,
    deterministic: bool = False,
    source: EnvSource | None = None,
    episodes: int | None = None,
    calls: Sequence[tuple[Any, ...]] = (),
    at_least: int = EPISODES,
    warns: bool = True,
) -> dict[str, Any]:
    """Play whole episodes: just `episodes`, or by default `at_least` so many and TICKS ticks.

    With `ticks` or `steps` (agent-steps), play stops when they are spent. `calls` are made on the
    environments first, each as (method, args, kwargs). It `warns` of a score's missing key.
    """
    if episodes and (ticks or steps):
        raise UsageError("episodes are played to their end, so leave out ticks and steps.")
    if source is None:
        source = EnvSource(lineup.config)
        lineup = dataclasses.replace(lineup, config=source.config)
    config = lineup.config
    count = worlds or _count_worlds(lineup, source, steps)

    def attempt() -> tuple[LifeStats, tuple[str, ...], dict[str, Any]]:
        env = source.make(count)
        if calls:  # before the match's reset for the first episodes, and after it for what it undid
            env.reset(seed)
            _repeat(calls, env)
        with Match.of(lineup, env, seed) as match:
            _repeat(calls, env)
            if episodes:
                stats = play_episodes(match, episodes, deterministic)
            elif ticks or steps:
                stats = play(match, ticks, steps, deterministic)
            else:
                stats = play_out(match, TICKS, at_least, deterministic)
            return stats, env.side_names, _measures(lineup, env, deterministic)

    with generators.seeded(seed), Cluster("local", config.threads):
        try:
            stats, sides, exact = attempt()
        except ChildProcessError as error:  # the episodes that it cut would falsify the means
            log.warning(f"Evaluating again from the start. {error}")
            stats, sides, exact = attempt()
    populations = {
        player.name: summarise(stats, config, np.s_[:, index])
        for index, player in enumerate(lineup.players)
    }
    # As in training, opponents that do not learn are left out of the overall figures.
    scored = [index for index, player in enumerate(lineup.players) if player.learns]
    overall = summarise(stats, config, np.s_[:, scored] if scored else Ellipsis)
    overall["env_steps"] = int(stats["ticks"].sum())
    overall["episodes"] = int(np.sum(stats.get("episodes", 0)))
    if exact:
        overall |= {**exact, "measures": list(exact)}
    overall |= episode_statistics(stats, sides)
    if is_of_episodes(config.score):
        overall["score"] = episode_score(overall, config.score)
        if warns and (problem := missing_score(overall, config.score)):
            log.warning(problem)
    return {**overall, "populations": populations}


def summarise(stats: LifeStats, config: Config, cells: Any = Ellipsis) -> dict[str, Any]:
    """`statistics` with the survivors. If no life ended, the return is theirs so far."""
    result = statistics(stats, config, cells)
    result["survivors"] = int(stats["survivors"][cells].sum())
    if result["return"] is None and result["survivors"]:
        result["return"] = float(stats["survivor_returns"][cells].sum()) / result["survivors"]
        result["score"] = score_of(result, config)
    return result


def _repeat(calls: Sequence[tuple[Any, ...]], env: Env) -> None:
    for method, args, kwargs in calls:
        env.call(method, *args, **kwargs)


def _count_worlds(lineup: Lineup, source: EnvSource, steps: int | None) -> int:
    """Enough worlds for every seat, and few for a small budget, so that episodes can end."""
    with contextlib.closing(source.make(1)) as env:
        agents, episodic = len(env.agents), not env.persistent
    worlds = min(WORLDS, 1 + steps // (agents * TICKS)) if steps and episodic else WORLDS
    return max(worlds, -(-len(lineup.seats) // agents))


def _reseat(lineup: Lineup) -> None:
    """Seat saved players in an environment that may have other agents than in training."""
    config = lineup.config
    if "agents" in given_values(config) and (config.populations or 0) > config.agents:
        config = config.replace(populations=config.agents)
    source = EnvSource(config)
    lineup.config = config = source.config
    with source.probe() as env:
        names, seats = divide(config, env)
    lineup.players = [sized_for(player, env, config) for player in lineup.players]
    saved = [player.name for player in lineup.players]
    if any(0 < player.spec.indices < len(env.agents) for player in lineup.players):
        raise UsageError("The run was trained with agent_index, so it cannot play more agents.")
    player_of = [saved.index(n) if n in saved else i % len(saved) for i, n in enumerate(names)]
    lineup.seats = np.array(player_of)[seats]


def _measures(lineup: Lineup, env: Env, deterministic: bool) -> dict[str, Any]:
    """The figures that `Preset.measures` works out from the first world's policies, unplayed."""
    measure = preset_of(lineup.config).measures
    if measure is None:
        return {}
    return found(measure)(first_part(env), functools.partial(_chances, lineup, deterministic))


@torch.no_grad()
def _chances(
    lineup: Lineup, deterministic: bool, agent: int, obs: Table, mask: np.ndarray
) -> np.ndarray | None:
    """An agent's chance of each choice, [N, logits], or None where that is not known."""
    player = lineup.players[lineup.seats[agent % len(lineup.seats)]]
    layout = player.spec.actions
    starts = np.cumsum(layout.branches) - layout.branches
    if player.script is not None:
        legal = np.add.reduceat(mask, starts, 1, dtype=int).repeat(layout.branches, 1)
        return mask / legal if is_random(player) else None
    model = player.make_model()
    if model.state_size or lineup.with_own_acts().players[0].own_act:
        return None
    index = {INDEX_KEY: np.full(len(mask), agent)} if player.spec.indices else {}
    params = model(model.alone(obs | index), torch.zeros(len(mask), 0)).params.contiguous().numpy()
    if not deterministic:
        return player.algorithm.probabilities(player.spec, params, mask)
    choices = player.algorithm.choose(player.spec, params, mask, None)[0]
    certain = np.zeros(mask.shape)
    np.put_along_axis(certain, starts + choices, 1, 1)
    return certain
