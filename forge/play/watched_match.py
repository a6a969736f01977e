"""One world played for an audience: by a run, a baseline or a merge of several."""

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from forge import generators
from forge.cluster import Cluster
from forge.cluster.closing import Closing
from forge.config import Config
from forge.envs.base import endings, ends_episode
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.play.evaluation import open_lineup
from forge.play.match import Match
from forge.play.merge import Merge, merge
from forge.populations.players import BASELINES
from forge.runs import checkpoints
from forge.spaces import Table
from forge.trinity.god import Steer

log = logging.getLogger(__name__)


class WatchedMatch(Closing):
    """A `match` whose slots are coloured by `names`: populations, or in a merge the runs.

    Merged runs change seats from episode to episode, as they do in a tournament.
    """

    def __init__(self, runs: Sequence[str], given: Config, seed: int = 0) -> None:
        self._runs, self._given, self._seed = list(runs), given, seed
        self._joint, self._episodes = " vs ", 0
        self._merged: Merge | None = None
        self._named_seats: dict[int, int] = {}
        self.actions: list[Table] = []
        """Those of the last tick."""
        self._updates = self._saved_updates()
        with contextlib.ExitStack() as stack:
            stack.enter_context(generators.seeded(seed))
            stack.enter_context(Cluster("local", given.threads))
            self.match, self.names, self._name_of_player = self._open()
            self.title = self._joint.join(short_names(runs))
            stack.callback(lambda: self.match.close())
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    @property
    def population(self) -> np.ndarray:
        """Each slot's index into `names`, [slots]."""
        population = self._name_of_player[self.match.player]
        population[list(self._named_seats)] = list(self._named_seats.values())
        return population

    def inspect(self) -> tuple[np.ndarray, np.ndarray]:
        """As `Match.inspect`. In a merge a centralised critic lacks its input, and gives NaN."""
        values, probabilities = self.match.inspect()
        if self._merged:
            is_blind = np.array([one.spec.critic_size > 0 for one in self.match.players])
            values[is_blind[self.match.player]] = np.nan
        return values, probabilities

    def name_seat(self, slot: int, name: str) -> None:
        """Give a slot a name and a colour of its own."""
        self._named_seats[slot] = len(self.names)
        self.names.append(name)

    def tick(self, deterministic: bool = False, steer: Steer | None = None) -> None:
        """Play one tick, as `Match.tick` does."""

        def steer_and_keep(actions: list[Table]) -> None:
            if steer is not None:
                steer(actions)
            self.actions = actions

        env = self.match.env
        lived, life = env.alive.copy(), env.life.copy()
        self.match.tick(deterministic, steer_and_keep)
        if self._merged and ends_episode(env, lived, endings(env, lived, life)[0]):
            self._episodes += 1
            self.match.reseat(self._merged.seating(env, self._episodes))

    @property
    def note(self) -> str:
        """Which checkpoints are playing."""
        notes = ("scripted" if n is None else f"update {n:,}" for n in self._updates)
        return self._joint.join(notes)

    def catch_up(self) -> bool:
        """Take any newer checkpoint, in the same world if it can be saved. Say if there was one."""
        try:
            updates = self._saved_updates()
            if updates == self._updates:
                return False
            newer = self._open()[0]
        except UsageError as error:
            log.debug("Playing on with the checkpoint in hand. %s", error)
            return False
        if newer.env.can_save:
            newer.set_state(self.match.get_state())
        self.match.close()
        self.match, self._updates = newer, updates
        return True

    def _saved_updates(self) -> list[int | None]:
        return [
            None if run in BASELINES else checkpoints.find(run, []).update for run in self._runs
        ]

    def _open(self) -> tuple[Match, list[str], np.ndarray]:
        if len(self._runs) > 1:
            self._merged = merged = merge(self._runs, self._given)
            if merged.two_sided and len(self._runs) > 2:
                raise UsageError("This game has two sides, so only two RUNs can be watched.")
            if merged.cooperative:
                self._joint = " with "
                if len(self._runs) > len(merged.agents):
                    raise UsageError(f"This game has seats for {len(merged.agents)} RUNs only.")
            env = merged.make_env(1, render=True)
            seats = merged.seating(env, self._episodes)
            match = Match(merged.config, env, merged.players, seats, self._seed)
            return match, short_names(self._runs), merged.entrant_of_player
        lineup = open_lineup(self._runs[0], self._given)
        env = EnvSource(lineup.config).make(1, render=True)
        match = Match.of(lineup, env, self._seed)
        return match, [player.name for player in lineup.players], np.arange(len(lineup.players))


def short_names(runs: Sequence[str]) -> list[str]:
    """The shortest ends of their paths that tell runs apart. A repeated run gets a number."""
    paths = [Path(run if run in BASELINES else os.path.abspath(run)).parts for run in runs]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    names = [str(Path(*path[-depth:])) for path in paths]
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    return [f"{name} ({n + 1})" if n else name for name, n in zip(names, repeats, strict=True)]
