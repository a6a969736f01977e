"""Realms, or learning Gods, that are replaced when they fail."""

import dataclasses
import logging
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from forge.algorithms.rounds import Round
from forge.cluster import Ascend, Lost
from forge.experience.life_stats import add_up
from forge.experience.minibatches import Gradient
from forge.seeds import mix
from forge.trinity.messages import Broadcast, Report, add_reports
from forge.trinity.realm import Realm, RealmSpec, WorldRange

AnyRealm = TypeVar("AnyRealm", bound=Realm)

log = logging.getLogger(__name__)


class AllFailed(Exception):
    """No realm got through, so the update must be tried again with replacements."""


class RealmPool(Ascend[AnyRealm]):
    """An Ascend whose disciples are built as `factory(realm_spec, *ranges)`.

    `restarts` counts the replacements. Realms that are lost together count as one failure.
    """

    def __init__(
        self,
        factory: Callable[..., AnyRealm],
        realm_spec: RealmSpec,
        ranges: Sequence[Sequence[WorldRange]],
        patience: float = 1,
        gpus: float = 0,
    ) -> None:
        """`patience` stretches the timeout for disciples that wait for disciples of their own."""
        self._realm_spec, self._ranges = realm_spec, [list(share) for share in ranges]
        self.last_env_calls: dict[tuple[str, ...], tuple[str, tuple, dict[str, Any]]] = {}
        self.restarts = self._failure_count = 0
        self._fan_in = realm_spec.config.fan_in
        super().__init__(
            realm_spec.cluster,
            factory,
            [(realm_spec, *share) for share in ranges],
            seeds=[share[0].seed(realm_spec.config) for share in ranges],
            timeout=realm_spec.config.timeout * patience,
            gpus=gpus,
        )

    def collect(self) -> Report:
        """Have every realm play a rollout, and add up their reports."""
        report = self.total(Realm.collect, add=add_reports, fan_in=self._fan_in, tolerate=True)
        if report is None:
            raise AllFailed
        self._allow(report.failures)
        if not report.stats:
            raise AllFailed
        return report

    def summed_gradients(self, round: Round) -> dict[int, Gradient]:
        # In this process a failure to learn is a bug in the loss, which a new realm would repeat.
        tolerate = self._realm_spec.cluster.mode != "local"
        total = self.total(Realm.learn, round, add=add_up, fan_in=self._fan_in, tolerate=tolerate)
        if total is None:
            raise AllFailed
        return total

    def load(self, broadcast: Broadcast) -> Report:
        """Give every Sword the weights, and add up the figures that they hand in."""
        report = self.total(
            Realm.load, broadcast, add=add_reports, fan_in=self._fan_in, tolerate=True
        )
        return report or Report()

    def pictures(self) -> dict[str, np.ndarray]:
        """The first living realm's pictures."""
        return next(iter(self.call(Realm.pictures, to=self.living[:1], tolerate=True)), {})

    def restart_failed(self) -> None:
        """`replace_failed`, unless the run has had too many failures."""
        self._allow(list(self.failures.values()))
        self.replace_failed()

    def replace_failed(self) -> dict[int, BaseException]:
        """Replace every failed disciple, with fresh seeds, and say why each failed."""
        failures = dict(self.failures)
        for index in failures:
            self._ranges[index] = ranges = [
                dataclasses.replace(one, generation=mix(one.generation, 1), is_saved=False)
                for one in self._ranges[index]
            ]
            self.replace(
                index, (self._realm_spec, *ranges), ranges[0].seed(self._realm_spec.config)
            )
            for call in self.last_env_calls.values():
                self.start(Realm.call_envs, *call, to=[index])
        return failures

    def call_envs(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Call a method on every environment, and remember the call for replacements."""
        answers = self.call(Realm.call_envs, method, args, kwargs)
        kind = method, *sorted(kwargs)  # a call with other keywords sets other things
        self.last_env_calls.pop(kind, None)
        self.last_env_calls[kind] = method, args, kwargs
        return [result for results in answers for result in results]

    def saved_states(self) -> list[dict[str, Any]]:
        """The state of each realm that answers."""
        return [state for states in self.call(Realm.get_state, tolerate=True) for state in states]

    def _allow(self, failures: Sequence[BaseException]) -> None:
        """Announce the replacements, or raise the failure that is past the limit."""
        loss_counted = False
        for failure in failures:
            lost = isinstance(failure, Lost)
            self._failure_count += not (lost and loss_counted)
            loss_counted |= lost
            if self._failure_count > self._realm_spec.config.max_restarts:
                log.error(
                    f"A realm failed after {self.restarts} restarts (max_restarts). Stopping."
                )
                raise failure
            self.restarts += 1
            # The first of the user's exceptions is shown whole; later ones are likely the same.
            lines = (
                traceback.format_exception(failure)
                if self.restarts == 1 and not lost
                else [str(failure) if lost else traceback.format_exception_only(failure)[0]]
            )
            log.warning(f"Replacing a realm (restart {self.restarts}). {''.join(lines).strip()}")
