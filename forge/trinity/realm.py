"""A batch of worlds with its God and Swords."""

import os
import traceback
from typing import Any

import numpy as np

from forge.cluster import generators
from forge.envs.validate import validate
from forge.learn.tally import add_up
from forge.trinity.charter import Charter, Plot
from forge.trinity.messages import Broadcast, Gradient, Report, Round, Segment, add_reports
from forge.trinity.own_state import nearest_realm
from forge.trinity.populations import seating
from forge.view.pictures import training_pictures


class NativeRealm:
    """Plays whole trajectories without communication. The rollouts stay where they were made."""

    def __init__(self, charter: Charter, plot: Plot) -> None:
        self._config = config = charter.config
        self._plot, self._env = plot, charter.source.make(plot.worlds, config.render)
        plot.start(self._env, config)
        validate(self._env, 0)
        self.god = charter.god(
            config,
            self._env,
            charter.players,
            seating(charter.seats, self._env, plot.first_world),
            charter.sword,
            charter.cluster if config.topology == "sharded" else None,
            plot.seed(config),
        )
        self._swords = self.god._swords

    def load(self, broadcast: Broadcast) -> Report:
        """Take the Pantheon's weights, and hand in the figures logged since the last time."""
        self.god._league_odds = broadcast.league_odds
        reports = self._swords.step("_load", broadcast).values()
        return add_reports([Report(figures=self.god._take_figures("god")), *reports])

    def collect(self) -> Report:
        """Play a rollout and get ready to learn from it."""
        return add_reports([self._play(), *self._swords.step("_prepare").values()])

    def learn(self, round: Round) -> dict[int, Gradient]:
        return add_up(self._swords.step("_learn", round).values())

    def sample(self, broadcast: Broadcast) -> Segment:
        """Play a rollout with these weights, for a God that learns elsewhere."""
        report = add_reports([self.load(broadcast), self._play()])
        (rollouts,) = self._swords.step("_rollouts").values()
        copies = {group: r.select(np.arange(r.size)) for group, r in rollouts.items()}
        return Segment(copies, broadcast.update, report)

    def tick(self) -> None:
        """Play one tick that is neither learned from nor counted."""
        self.god._tick(record=False)
        self.god._take_tally()

    def call_envs(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._env.call(method, *args, **kwargs)

    def pictures(self) -> dict[str, np.ndarray]:
        return training_pictures(self._env)

    def clear(self) -> None:
        self._swords.step("_clear")

    def pids(self) -> list[int]:
        """Its own process, then those of its Swords."""
        return list(dict.fromkeys([os.getpid(), *self._swords.pids().values()]))

    def get_state(self) -> list[dict[str, Any]]:
        """One entry for this realm. Without worlds, it holds only the roles' own `state`."""
        entry: dict[str, Any] = {"first_world": self._plot.first_world, "worlds": []}
        try:
            if self._env.can_save:
                entry["worlds"] = [self._env.get_state(world) for world in range(self._env.worlds)]
        except Exception:  # the realm itself is sound, and the weights are still worth saving
            entry["problem"] = traceback.format_exc()
        if not entry["worlds"]:
            return [entry | {"god": self.god._get_own_states()}]
        return [entry | {"god": self.god._get_state(), "globals": generators.get_state()}]

    def set_state(self, realms: list[dict[str, Any]], same_layout: bool) -> None:
        """Take its worlds from the saved realms, and their lives too if the layout is the same."""
        first = self._plot.first_world
        for saved in realms:
            for world, state in enumerate(saved["worlds"], saved["first_world"] - first):
                if 0 <= world < self._env.worlds:
                    self._env.set_state(world, state)
        saved = nearest_realm(realms, first)
        if same_layout and saved["worlds"] and saved["first_world"] == first:
            self.god._set_state(saved["god"])
            generators.set_state(saved["globals"])
        else:
            self.god._set_own_states(saved["god"])

    def close(self) -> None:
        self.god._close()

    def _play(self) -> Report:
        config = self._config
        self.god._play(lives=-(-config.batch_lives * self._plot.worlds // config.envs))
        return Report({name: sums.sum(0) for name, sums in self.god._take_tally().items()})
