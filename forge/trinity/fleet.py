"""Realms, or learning Gods, that are replaced when they fail."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from forge.cluster import Ascend
from forge.trinity.charter import Charter, Plot
from forge.trinity.seeds import mix


class Fleet(Ascend):
    """An Ascend whose disciples are built as `factory(charter, *plots)`."""

    def __init__(
        self,
        factory: type,
        charter: Charter,
        plots: Sequence[Sequence[Plot]],
        patience: float = 1,
        gpus: float = 0,
    ) -> None:
        """`patience` stretches the timeout for disciples that wait for disciples of their own."""
        self._charter, self._plots = charter, [list(share) for share in plots]
        self._last_env_calls: dict[str, tuple[Any, ...]] = {}
        super().__init__(
            charter.cluster,
            factory,
            [(charter, *share) for share in plots],
            seeds=[share[0].seed(charter.config) for share in plots],
            timeout=charter.config.timeout * patience,
            gpus=gpus,
        )

    def replace_failed(self) -> dict[int, BaseException]:
        """Replace every failed disciple, with fresh seeds, and say why each failed."""
        failures = dict(self.failures)
        for index in failures:
            self._plots[index] = plots = [
                dataclasses.replace(plot, generation=mix(plot.generation, 1))
                for plot in self._plots[index]
            ]
            self.replace(index, (self._charter, *plots), plots[0].seed(self._charter.config))
            for call in self._last_env_calls.values():
                self.distribute("call_envs", *call, to=[index])
        return failures

    def call_envs(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Call a method on every environment, and remember the call for replacements."""
        answers = self.step("call_envs", method, args, kwargs)
        self._last_env_calls.pop(method, None)
        self._last_env_calls[method] = method, args, kwargs
        return [result for results in answers.values() for result in results]

    def saved_states(self) -> list[dict[str, Any]]:
        """The state of each realm that answers."""
        return [state for states in self.gather("get_state") for state in states or []]

    def gather(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Each disciple's answer, or None for one that has failed."""
        answers = self.step(method, *args, tolerate=True, **kwargs)
        return [answers.get(index) for index in range(len(self))]
