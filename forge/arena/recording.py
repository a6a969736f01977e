"""Records a run's or a script's play as arrays, with a row for each action."""

import os
from typing import Any

import numpy as np

from forge import generators
from forge.cluster import Cluster
from forge.config import Config, Setting
from forge.envs.base import Env, endings
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.play.evaluation import WORLDS, open_lineup
from forge.play.match import Match
from forge.populations.players import Script, scripted
from forge.runs.trust import trusting
from forge.spaces import Table

_COUNT = Setting(int, 1, "", low=1)
_NO_ROW = -1


def record(
    player: str | os.PathLike[str] | Script,
    config: Config | None = None,
    *,
    ticks: int = 1000,
    worlds: int = WORLDS,
    team: str | None = None,
    seed: int = 0,
    deterministic: bool = False,
    trust: bool = False,
) -> Table:
    """Records the play of a run, a baseline or a script, as arrays with a row for each action.

    The player takes every seat. `team` names the one to record, which is needed where teams have
    different spaces. Rows are in the order of time, in these columns:

    - `obs`, `action`: as the environment gives and takes them. The parts of a Dict or Tuple are
      `obs.KEY` and `action.KEY`.
    - `mask`: the legal choices.
    - `reward`: what the agent and its side were paid, until its next action or the episode's end.
    - `terminated`, `truncated`: whether its life ended after this action.
    - `agent`, `episode`: the agent's place in the environment, and a number for each episode.
    """
    ticks, worlds = _COUNT.read("ticks", ticks), _COUNT.read("worlds", worlds)
    seed = Config.fields["seed"].read("seed", seed)
    lineup = open_lineup("random" if callable(player) else player, trusting(config, trust))
    if callable(player):
        lineup.players = [scripted(one.name, one.spec, player) for one in lineup.players]
    source = EnvSource(lineup.config)
    lineup.config = source.config
    with (
        generators.seeded(seed),
        Cluster("local", lineup.config.threads),
        Match.of(lineup, source.make(worlds), seed) as match,
    ):
        tape = _Tape(match.env, team)
        for _ in range(ticks):
            tape.play(match, deterministic)
    return tape.columns()


class _Tape:
    """The rows of one group's actions. A reward goes to its slot's last action in the episode."""

    def __init__(self, env: Env, team: str | None) -> None:
        names = [one.name for one in env.teams]
        if team not in names and (team is not None or len(env.groups) > 1):
            raise UsageError(f"Give the team to record, as team=: one of {', '.join(names)}.")
        self._env, self._team = env, 0 if team is None else names.index(team)
        self._wanted = (env.team == self._team) | (team is None)
        self._parts: list[Table] = []
        self._last_row, self._episode = np.full(env.slots, _NO_ROW), np.arange(env.worlds)
        self._rows = 0
        self._events: dict[str, list[Any]] = {"reward": [], "terminated": [], "truncated": []}

    def play(self, match: Match, deterministic: bool) -> None:
        env = self._env
        lived, life = env.alive.copy(), env.life.copy()
        match.tick(deterministic, self._add_rows)
        ended, truncated = endings(env, lived, life)
        happened = env.reward + env.side_reward, ended & ~truncated, truncated
        for events, values in zip(self._events.values(), happened, strict=True):
            slots = np.flatnonzero((values != 0) & (self._last_row != _NO_ROW))
            events.append((self._last_row[slots], values[slots]))
        stats = match.take_stats()
        over = stats.get("episodes", 0 * stats["ticks"]).sum(1) > 0
        self._episode[over] += env.worlds
        # A slot's next life has not acted yet, and the dead are paid until the episode ends.
        is_new = env.alive & (ended | ~lived)
        self._last_row[is_new | over[env.world] | (ended & env.persistent)] = _NO_ROW

    def _add_rows(self, actions: list[Table]) -> None:
        env, team = self._env, self._team
        slots = np.flatnonzero(env.acts & env.alive & self._wanted)
        part = {"mask": env.masks[team][slots], "agent": slots % len(env.agents)}
        part |= {"episode": self._episode[env.world[slots]]}
        for name, table in ("obs", env.obs[team]), ("action", actions[team]):
            part |= {name if k == name else f"{name}.{k}": v[slots] for k, v in table.items()}
        self._parts.append(part)
        self._last_row[slots] = self._rows + np.arange(len(slots))
        self._rows += len(slots)

    def columns(self) -> Table:
        table = {key: np.concatenate([one[key] for one in self._parts]) for key in self._parts[0]}
        for name, events in self._events.items():
            rows, values = map(np.concatenate, zip(*events, strict=True))
            table[name] = np.bincount(rows, values, self._rows).astype(values.dtype)
        return table
