"""Lets a role report numbers that become metrics."""

import numpy as np

from forge.cluster import take_times
from forge.trinity.messages import Figures


class Role:
    """Base of the roles. What they `log` is averaged over the update and over processes."""

    def __init__(self) -> None:
        self._logged: dict[tuple[int | None, str], list[float]] = {}

    def log(self, name: str, value: object, population: int | None = None) -> None:
        """Report a number or a scalar tensor as the metric `name`."""
        number = value.item() if hasattr(value, "item") else value
        self._logged.setdefault((population, name), []).append(number)  # type: ignore[arg-type]

    def _take_figures(self, role: str) -> Figures:
        running, waiting = take_times(self)
        self.log(f"time/{role}/running", running)
        self.log(f"time/{role}/waiting", waiting)
        logged, self._logged = self._logged, {}
        return {key: np.array([sum(values), len(values)]) for key, values in logged.items()}
