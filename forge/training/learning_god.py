"""A God that learns on its device while its realms play ahead."""

import dataclasses
from typing import Any

import numpy as np

from forge.algorithms.rounds import Round
from forge.cluster import runtime
from forge.cluster.calls import Call
from forge.experience.minibatches import Gradient
from forge.experience.rollout import Rollout
from forge.seeds import mix
from forge.training.realm_pool import RealmPool
from forge.trinity.messages import NO_SLOTS, Broadcast, Report, Segment, add_reports
from forge.trinity.realm import NativeRealm, Realm, RealmSpec, WorldRange, nearest_realm
from forge.trinity.role import Role, take_figures

QUEUE_LENGTH = 2
"""Rollouts that an asynchronous realm may be asked for ahead of the learner."""


class LearningGod(Role, Realm):
    """Stands in a realm's place, and has its own Sword learn from realms that only play.

    In `rapid` it takes one rollout from each of its realms, which start the next at once.
    Asynchronously it takes as many, from whichever realms finish first.
    """

    def __init__(self, realm_spec: RealmSpec, *ranges: WorldRange) -> None:
        super().__init__()
        self._config = config = realm_spec.config
        on_cpu = config.replace(device="cpu")
        if config.device != "cpu":
            on_cpu.precision = "float32"
        shares = [[world_range] for world_range in ranges]
        self._realms = RealmPool(
            NativeRealm, dataclasses.replace(realm_spec, config=on_cpu), shares
        )
        seed = mix(ranges[0].seed(config), 1)
        players, groups = realm_spec.players, realm_spec.group_of_player
        self.sword = realm_spec.sword(config, players, groups, NO_SLOTS, seed, realm_spec.algorithm)
        self._depth = min(QUEUE_LENGTH, config.max_lag) if config.asynchronous else 1
        self._first_world = ranges[0].first_world
        self._calls: list[Call] = []
        self._rollouts: dict[int, Rollout] = {}

    def load(self, broadcast: Broadcast) -> Report:
        self._broadcast = broadcast
        figures = Report(figures=take_figures(self, "learner"))
        return add_reports([figures, self.sword.load_broadcast(broadcast)])

    @runtime
    def collect(self) -> Report:
        reports, lags, dropped = list[Report](), list[int](), 0
        for rollout in self._rollouts.values():
            rollout.size = 0
        while len(lags) < (len(self._realms) if self._config.asynchronous else 1):
            segments = self._receive(len(self._realms) - len(lags))
            reports += [segment.report for segment in segments]
            for segment in segments:
                lag = self._broadcast.update - segment.update
                if lag > self._config.max_lag:
                    dropped += 1
                else:
                    lags.append(lag)
                    self._keep(segment)
            if failures := list(self._realms.replace_failed().values()):
                # The driver decides whether to go on, so it must hear of them now.
                reports.append(Report(failures=failures))
                break
        self._request()
        self.log("lag", np.mean(lags or [0]))
        self.log("max_lag", max(lags, default=0))
        self.log("dropped", dropped)
        reports.append(self.sword.prepare_minibatches(self._rollouts, lagged=any(lags)))
        return add_reports(reports)

    @runtime
    def learn(self, round: Round) -> dict[int, Gradient]:
        return self.sword.learn_round(round)

    def tick(self) -> None:
        self._realms.call(Realm.load, self._broadcast, tolerate=True)
        self._realms.call(Realm.tick, tolerate=True)

    def call_envs(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._realms.call_envs(method, args, kwargs)

    def pictures(self) -> dict[str, np.ndarray]:
        return self._realms.pictures()

    def clear(self) -> None:
        # Its realms reuse one buffer each, and waiting for them would stall the queue.
        self._rollouts = {}
        self.sword.clear_rollouts()

    def get_state(self) -> list[dict[str, Any]]:
        """The realms' states after the rollouts under way. Those rollouts are not saved."""
        states = self._realms.saved_states()
        if states:
            states[0]["learner"] = self.sword.get_own_state()
        return states

    def set_state(self, realms: list[dict[str, Any]], same_layout: bool) -> None:
        self._realms.call(Realm.set_state, realms, same_layout)
        saved = nearest_realm(
            [one for one in realms if "learner" in one] or realms, self._first_world
        )
        self.sword.set_own_state(saved.get("learner") or saved["god"]["swords"][0])

    def close(self) -> None:
        if not self._calls:
            self._realms.call(Realm.close, tolerate=True)
        self._realms.close()

    def _request(self) -> None:
        """Fill each living realm's queue. Weights change only between rollouts."""
        for depth in range(self._depth):
            queued = [call.index for call in self._calls]
            short = [index for index in self._realms.living if queued.count(index) <= depth]
            if short:
                self._calls += self._realms.start(NativeRealm.sample, self._broadcast, to=short)

    def _receive(self, wanted: int) -> list[Segment]:
        if not self._calls or self._config.asynchronous:
            self._request()
        due = self._realms.ready(self._calls)[:wanted] if self._config.asynchronous else self._calls
        segments: list[Segment] = []
        for call in due:
            segments += self._realms.synchronize([call], tolerate=True).values()
        failed = self._realms.failures
        self._calls = [c for c in self._calls if c not in due and c.index not in failed]
        return segments

    def _keep(self, segment: Segment) -> None:
        for group, rollout in segment.rollouts.items():
            if group not in self._rollouts:
                self._rollouts[group] = rollout.select(np.arange(0))
            self._rollouts[group].extend(rollout)
