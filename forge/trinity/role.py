"""Lets a role report numbers that become metrics."""

import copy
from typing import Any

import numpy as np

from forge.cluster.timing import take_times
from forge.errors import UsageError
from forge.trinity.messages import Figures

_RESERVED = {
    "update",
    "agent_steps",
    "seconds",
    "agent_steps_per_s",
    "score",
    "lifetime",
    "return",
    "deaths",
    "restarts",
    "populations",
}


class Role:
    """Base of the roles. What they `log` is averaged over the update and over processes."""

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        """For a subclass's own arrays and JSON values. It is saved and resumed with the run."""
        self._logged: dict[tuple[int | None, str], list[float]] = {}

    def log(self, name: str, value: object, population: int | None = None) -> None:
        """Report a number or a scalar tensor as the metric `name`."""
        if name in _RESERVED:
            raise UsageError(f"'{name}' is one of Forge's own metrics. Log it by another name.")
        number = value.item() if hasattr(value, "item") else value
        self._logged.setdefault((population, name), []).append(number)  # type: ignore[arg-type]

    def _get_own(self) -> dict[str, Any]:
        return {"own": copy.deepcopy(self.state)}

    def _set_own(self, saved: dict[str, Any]) -> None:
        self.state = copy.deepcopy(saved["own"])

    def _take_figures(self, role: str) -> Figures:
        running, waiting = take_times(self)
        self.log(f"time/{role}/running", running)
        self.log(f"time/{role}/waiting", waiting)
        logged, self._logged = self._logged, {}
        return {key: np.array([sum(values), len(values)]) for key, values in logged.items()}
