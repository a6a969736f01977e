"""Every number of the survival world, with its default and the values it may take."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from forge.config import Setting
from forge.errors import UsageError, suggest
from forge.survival_layout import LARGEST_MAP, MATERIALS, SCRUB

LARGEST = 32_767
"""Observations are int16."""


def _rule(default: Any, low: float | None = 0, high: float | None = LARGEST) -> Any:
    kind = int if default is None else type(default)
    return field(
        default=default, metadata={"check": Setting(kind, default, "", low=low, high=high)}
    )


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The world's settings; docs/guides/survival.md explains each. A UsageError names a bad one."""

    # Map
    size: int = _rule(80, low=1, high=LARGEST_MAP)
    border: int = _rule(9)
    ring: int = _rule(1, low=1)
    octaves: int = _rule(8, low=1, high=16)
    frequency: float = _rule(0.2, low=0.001, high=10)
    lacunarity: float = _rule(2.0, low=1, high=4)
    gain: float = _rule(0.5, high=1)
    water_below: float = _rule(0.3, high=1)
    grass_below: float = _rule(0.57, high=1)
    forest_below: float = _rule(0.715, high=1)
    map: Any = field(default=None, repr=False)
    """Rows of materials that replace the generated map. Kept as nested tuples."""

    # Resources
    forest_food: int = _rule(5)
    drink: int = _rule(5)
    regrowth: float = _rule(0.025, high=1)

    # Agents
    max_health: int = _rule(10, low=1)
    max_food: int = _rule(32, low=1)
    max_water: int = _rule(32, low=1)
    hunger: int = _rule(1)
    thirst: int = _rule(1)
    healing: int = _rule(1)
    heal_above: float = _rule(0.5, high=1)
    empty_damage: int = _rule(1)
    births_per_tick: int | None = _rule(None, low=1, high=2**31)

    # Combat
    melee_range: int = _rule(1)
    melee_damage: int = _rule(10)
    ranged_range: int = _rule(2)
    ranged_damage: int = _rule(2)
    mage_range: int = _rule(3)
    mage_damage: int = _rule(1)
    freeze: int = _rule(2)
    immunity: int = _rule(15)
    auto_target: bool = _rule(False)

    # Observation and reward
    view: int = _rule(15, low=3, high=255)
    visible: int = _rule(8, low=1, high=254)
    max_shown_age: int = _rule(255, low=1)
    death_reward: float = _rule(-1.0, low=None, high=None)
    alive_reward: float = _rule(0.0, low=None, high=None)

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            value = getattr(self, name)
            value = value.item() if isinstance(value, np.generic) else value
            object.__setattr__(self, name, check.read(name, value))
        if self.view % 2 == 0:
            raise UsageError(f"view must be odd, to have the agent in its centre, not {self.view}.")
        if not self.water_below <= self.grass_below <= self.forest_below:
            raise UsageError(
                "water_below, grass_below and forest_below must be in rising order, not "
                f"{self.water_below}, {self.grass_below} and {self.forest_below}."
            )
        if self.map is not None:
            object.__setattr__(self, "map", _read_map(self.map))
        elif self.size <= (frame := 2 * (self.border + self.ring)):
            raise UsageError(
                f"size must be at least {frame + 1} to hold a border of {self.border} and a ring "
                f"of {self.ring}, not {self.size}. Raise size or lower border."
            )

    @property
    def shape(self) -> tuple[int, int]:
        """The map's height and width, border included."""
        return (self.size, self.size) if self.map is None else (len(self.map), len(self.map[0]))

    @property
    def radius(self) -> int:
        """How many tiles an agent sees in each direction."""
        return self.view // 2


_CHECKS: dict[str, Setting] = {
    rule.name: rule.metadata["check"] for rule in fields(Rules) if rule.metadata
}


CHANGEABLE = """
    forest_food drink regrowth hunger thirst healing heal_above empty_damage births_per_tick
    melee_range melee_damage ranged_range ranged_damage mage_range mage_damage immunity
    death_reward alive_reward
""".split()  # noqa: SIM905
"""The rules on which neither the map nor the spaces depend."""


def read_rules(keywords: Mapping[str, Any]) -> Rules:
    """Like `Rules(**keywords)`, but a misspelt name gets the nearest one."""
    known = [rule.name for rule in fields(Rules)]
    for name in keywords:
        if name not in known:
            hint = suggest(name, known) or f" The rules are: {', '.join(known)}."
            raise UsageError(f"'{name}' is not a rule of the survival world.{hint}")
    return Rules(**keywords)


def changed_rules(rules: Rules, changes: Mapping[str, Any]) -> Rules:
    """A copy with changes that a running world can take, or a UsageError."""
    for name in changes:
        if name not in CHANGEABLE and hasattr(rules, name):
            raise UsageError(
                f"{name} shapes the map or the spaces, so it cannot change while the world runs. "
                f"These can: {', '.join(CHANGEABLE)}."
            )
    return read_rules(vars(rules) | dict(changes))


def as_constants(rules: Rules) -> dict[str, Any]:
    """The rules' numbers as constants of the compiled world. None becomes 0."""
    numbers = {name: check.kind(getattr(rules, name) or 0) for name, check in _CHECKS.items()}
    del numbers["view"]  # a name that numba keeps for itself
    return numbers | {"radius": rules.radius}


def _read_map(rows: Any) -> tuple[tuple[int, ...], ...]:
    legend = ", ".join(f"{code} {name}" for code, name in enumerate(MATERIALS))
    problem = UsageError(f"map must be rows of equal length, with the materials {legend}.")
    try:
        tiles = np.asarray(rows)
    except ValueError:
        raise problem from None
    if tiles.ndim != 2 or tiles.dtype.kind not in "iuf":
        raise problem
    if not np.isin(tiles, range(len(MATERIALS))).all():
        raise problem
    if max(tiles.shape) > LARGEST:
        raise UsageError(f"map may be at most {LARGEST} tiles a side, not {tiles.shape}.")
    if not (tiles <= SCRUB).any():
        raise UsageError("map has no tile to be born on. Add grass, forest or scrub.")
    return tuple(tuple(row) for row in tiles.astype(int).tolist())
