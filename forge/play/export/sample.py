"""Plays a run's policies for a while, and keeps what one population saw."""

from dataclasses import dataclass

import numpy as np

from forge.envs.base import Env
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.play.lineup import Lineup
from forge.play.match import Match
from forge.populations.mapping import seating
from forge.spaces import Table

FEWEST_SLOTS, MOST_ROWS = 4, 64
ENOUGH_ROWS, ENOUGH_TICKS, MOST_TICKS = 400, 50, 500


@dataclass(frozen=True)
class Tick:
    """Those of the population that acted at one tick, each array [N, ...]."""

    obs: Table
    mask: np.ndarray
    index: np.ndarray
    lives: list[tuple[int, int]]
    """Each one's slot, and its life in that slot."""


@dataclass(frozen=True)
class Sample:
    ticks: list[Tick]
    has_masks: bool
    """Whether the environment gives masks."""


def play(lineup: Lineup, population: int, by_team: bool) -> Sample:
    """All populations play as in evaluation, in enough worlds for every seat.

    With `by_team`, a tick keeps the agents of one team in one world.
    """
    source, rows, has_masks = EnvSource(lineup.config), 0, False
    with source.probe() as one:
        worlds = -(-max(len(lineup.seats), FEWEST_SLOTS) // len(one.agents))
    env = source.make(worlds)
    ticks: list[Tick] = []
    with Match(lineup.config, env, lineup.players, seating(lineup.seats, env)) as match:
        for _ in range(MOST_TICKS):
            slots = np.flatnonzero(env.acts & env.alive & (match.player == population))
            if len(slots):
                masks = env.masks[env.group[slots[0]]]
                has_masks |= not masks[slots].all()
                if by_team:
                    teams = env.world[slots] * len(env.teams) + env.team[slots]
                    slots = slots[teams == teams[0]]
                ticks.append(_look(env, slots[:MOST_ROWS]))
                rows += len(ticks[-1].lives)
            if rows >= ENOUGH_ROWS and len(ticks) >= ENOUGH_TICKS:
                break
            match.tick()
        has_masks |= env.has_masks
    if not ticks:
        raise UsageError(
            f"No agent of '{lineup.players[population].name}' acted in {MOST_TICKS} ticks, so "
            "there is nothing to check a file on. Give --env-kwargs under which one does."
        )
    return Sample(ticks, has_masks)


def _look(env: Env, slots: np.ndarray) -> Tick:
    group = env.group[slots[0]]
    lives = list(zip(slots.tolist(), env.life[slots].tolist(), strict=True))
    obs = {key: array[slots] for key, array in env.obs[group].items()}
    return Tick(obs, env.masks[group][slots], slots % len(env.agents), lives)
