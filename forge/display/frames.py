"""Turns the first world of an environment into frames, which `page/frames.js` reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from forge.display.lives import Graves, Totals
from forge.display.text import abbreviated
from forge.envs import pictures
from forge.envs.base import Env
from forge.errors import UsageError
from forge.spaces import Table
from forge.survival_layout import MATERIALS, MOVES, STYLES

if TYPE_CHECKING:
    from forge.envs.survival import Survival

Inspect = Callable[[], tuple[np.ndarray, np.ndarray]]
"""Gives values [slots] and action probabilities [slots, logits], NaN where there are none."""
UNKNOWN = 255
"""In place of a percentage."""

_WORLD_FIELDS = {
    "uint8": ("tiles", "alive", "died", "attack_style"),
    "int16": ("row", "column", "health", "food", "water", "frozen", "died_row", "died_column"),
    "int32": ("life", "age", "attack_target"),
}


@dataclass(frozen=True)
class Frame:
    """One tick. `arrays` have the same shapes in every frame of a scene."""

    arrays: Table
    picture: np.ndarray | None = None

    def packed(self) -> bytes:
        return b"".join(array.tobytes() for array in self.arrays.values())

    def png(self) -> bytes:
        return b"" if self.picture is None else pictures.png(self.picture)


class Camera:
    """Follows world 0: `count` after every tick, and `shoot` whenever a frame is wanted."""

    def __init__(self, names: Sequence[str], title: str) -> None:
        self._names, self._title, self._tick = list(names), title, -1
        self.totals = Totals(len(names))
        self._graves: Graves | None = None

    def skip(self) -> None:
        """Let a tick pass uncounted."""
        self._tick += 1
        self.totals.lose_track(at_start=False)

    def count(self, env: Env, population: np.ndarray) -> None:
        """Take note of the last tick. `population` [slots] indexes the names."""
        self._tick, self._population = self._tick + 1, population[: len(env.agents)].copy()
        if not has_tile_map(env):
            self.totals.count(env, self._population, None)
            return
        snapshot = env.snapshot(0)
        ended = self.totals.count(env, self._population, snapshot["attack_target"] >= 0)
        self._graves = self._graves or Graves(env)
        self._graves.add(env, snapshot, ended, self._tick)

    def shoot(self, env: Env, inspect: Inspect) -> Frame:
        """The world as it was last counted."""
        arrays: Table = {"tick": np.array([self._tick], np.int32)}
        arrays |= self.totals.columns(env.persistent)
        if not has_tile_map(env):
            picture = env.render(0)
            return Frame(arrays, None if picture is None else np.array(picture, np.uint8))
        snapshot = env.snapshot(0)
        for dtype, keys in _WORLD_FIELDS.items():
            arrays |= {key: snapshot[key].astype(dtype) for key in keys}
        values, probabilities = (array[: len(env.agents)] for array in inspect())
        # Digits that nobody reads are most of a replay's size: keep three, and whole percents.
        arrays["value"] = (values.astype(np.float32).view(np.uint32) >> 13 << 13).view(np.float32)
        percent = np.nan_to_num(np.rint(100 * probabilities), nan=UNKNOWN)
        arrays["percent"] = percent.astype(np.uint8)
        arrays["population"] = self._population.astype(np.int16)
        assert self._graves is not None
        return Frame(arrays | self._graves.arrays())

    def scene(self, env: Env, frame: Frame) -> dict[str, Any]:
        """What the page needs once, before any frame."""
        return {
            "title": self._title,
            "names": self._names,
            "labels": abbreviated(self._names),
            "episodes": not env.persistent,
            "causes": self._graves.causes if self._graves else [],
            "fields": [(key, a.dtype.name, a.size) for key, a in frame.arrays.items()],
            "colours": {
                "populations": pictures.POPULATIONS,
                "terrain": pictures.TERRAIN,
                "attacks": pictures.ATTACKS,
                "heat": pictures.HEAT,
                "ink": pictures.INK,
            },
            "world": _describe(env) if has_tile_map(env) else None,
        }


def has_tile_map(env: Env) -> TypeGuard["Survival"]:
    """Whether it offers what the page draws a map from, as Survival and any copy of it do."""
    return all(hasattr(env, name) for name in ("snapshot", "visits", "rules", "combat"))


def refuse_blind(env: Env) -> None:
    """Refuse an environment that has neither a map nor pictures. It must have been reset."""
    if not has_tile_map(env) and env.render(0) is None:
        raise UsageError(
            "This environment draws no pictures, so there is nothing to watch. "
            "It must take render_mode='rgb_array' and return an image from render()."
        )


def _describe(env: "Survival") -> dict[str, Any]:
    rules = env.rules
    targets = [str(rank + 1) for rank in range(rules.visible)]
    branches = [("move", MOVES), ("attack", STYLES), ("target, nearest first", targets)]
    return {
        "height": rules.shape[0],
        "width": rules.shape[1],
        "radius": rules.radius,
        "full": {"health": rules.max_health, "food": rules.max_food, "water": rules.max_water},
        "materials": MATERIALS,
        "styles": STYLES[1:] if env.combat else [],
        "branches": branches[: len(env.action_layouts[0].branches)],
    }
