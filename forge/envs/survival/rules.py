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
    """The survival world's rules, which are the keywords of its `--env-kwargs`."""

    # Map
    size: int = _rule(80, low=1, high=LARGEST_MAP)
    """Side of the map, with its border and ring."""
    border: int = _rule(9)
    """Width of the lava."""
    ring: int = _rule(1, low=1)
    """Width of the grass where agents are born."""
    octaves: int = _rule(8, low=1, high=16)
    """Layers of the terrain's ridged gradient noise."""
    frequency: float = _rule(0.2, low=0.001, high=10)
    """The first layer's frequency, per tile."""
    lacunarity: float = _rule(2.0, low=1, high=4)
    """Factor on the frequency from one layer to the next."""
    gain: float = _rule(0.5, high=1)
    """Factor on the amplitude from one layer to the next."""
    water_below: float = _rule(0.3, high=1)
    """Heights below this share of the highest are water."""
    grass_below: float = _rule(0.57, high=1)
    """Heights from there up to this share are grass."""
    forest_below: float = _rule(0.715, high=1)
    """Heights from there up to this share are forest, and the rest is stone."""
    map: Any = field(default=None, repr=False)
    """Rows of the tile codes in `forge.survival_layout`, which replace the generated map. Any
    rectangle serves. It gets no border, and its ring is the walkable tiles nearest to its edge."""

    # Resources
    forest_food: int = _rule(5)
    """Food from a forest."""
    drink: int = _rule(5)
    """Water per tick on the four tiles beside water, which never runs dry."""
    regrowth: float = _rule(0.025, high=1)
    """Chance per tick that scrub becomes forest."""

    # Agents
    max_health: int = _rule(10, low=1)
    """Health at birth, and its cap."""
    max_food: int = _rule(32, low=1)
    """Food at birth, and its cap."""
    max_water: int = _rule(32, low=1)
    """Water at birth, and its cap."""
    hunger: int = _rule(1)
    """Food used per tick."""
    thirst: int = _rule(1)
    """Water used per tick."""
    healing: int = _rule(1)
    """Health gained per tick when well supplied."""
    heal_above: float = _rule(0.5, high=1)
    """The share of both caps above which an agent is well supplied."""
    empty_damage: int = _rule(1)
    """Health lost per tick for each empty store."""
    births_per_tick: int | None = _rule(None, low=1, high=2**31)
    """Most births per tick and at reset. None refills every slot, and Neural MMO has 1."""

    # Combat
    melee_range: int = _rule(1)
    """Reach of melee attacks. No style reaches beyond the view."""
    melee_damage: int = _rule(10)
    """Damage of melee attacks."""
    ranged_range: int = _rule(2)
    """Reach of ranged attacks."""
    ranged_damage: int = _rule(2)
    """Damage of ranged attacks."""
    mage_range: int = _rule(3)
    """Reach of mage attacks."""
    mage_damage: int = _rule(1)
    """Damage of mage attacks."""
    freeze: int = _rule(2)
    """Moves that a mage hit blocks, starting with that tick's."""
    immunity: int = _rule(15)
    """The age from which an agent can be hit."""
    auto_target: bool = _rule(False)
    """Aim at the agent with the least health among those in range that can be hit."""

    # Observation and reward
    view: int = _rule(15, low=3, high=255)
    """Side of the square that an agent sees. It must be odd."""
    visible: int = _rule(8, low=1, high=254)
    """Agents that an observation lists."""
    max_shown_age: int = _rule(255, low=1)
    """Observed ages stop here, which keeps their bound useful for scaling."""
    death_reward: float = _rule(-1.0, low=None, high=None)
    """Reward for the tick of death."""
    alive_reward: float = _rule(0.0, low=None, high=None)
    """Reward for each tick survived."""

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
