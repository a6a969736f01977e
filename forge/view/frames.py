"""Turns the first world of an environment into frames, which `page/frames.js` reads."""

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from forge.envs.base import Env
from forge.errors import UsageError
from forge.spaces import Table
from forge.survival_layout import MATERIALS, MOVES, STYLES
from forge.view import palette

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
        return b"" if self.picture is None else _png(self.picture)


class Camera:
    """Follows world 0: `count` after every tick, and `shoot` whenever a frame is wanted."""

    def __init__(self, names: Sequence[str], title: str) -> None:
        self._names, self._title, self._tick = list(names), title, -1
        self.clear_totals()

    def clear_totals(self) -> None:
        self._totals = {
            key: np.zeros(len(self._names)) for key in ("steps", "deaths", "reward", "hits")
        }
        self._before: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def skip(self) -> None:
        """Let a tick pass uncounted."""
        self._tick, self._before = self._tick + 1, None

    def count(self, env: Env, population: np.ndarray) -> None:
        """Add the last tick to the totals. `population` [slots] indexes the names."""
        world = slice(len(env.agents))
        if self._before is not None:
            # A tick's outcome belongs to the life that held the slot before it.
            owner, lived, acted = self._before
            ended = (env.terminated | env.truncated | ~env.alive)[world]
            outcome = {"steps": acted, "deaths": ended, "reward": env.reward[world]}
            if is_survival(env) and env.combat:
                outcome["hits"] = env.snapshot(0)["attack_target"] >= 0
            for key, amounts in outcome.items():
                self._totals[key] += np.bincount(owner[lived], amounts[lived], len(self._names))
        self._tick += 1
        self._before = population[world].copy(), env.alive[world].copy(), env.acts[world].copy()

    def shoot(self, env: Env, inspect: Inspect) -> Frame:
        """The world as it was last counted."""
        assert self._before is not None
        population, alive, _ = self._before
        arrays: Table = {
            "tick": np.array([self._tick], np.int32),
            "living": np.bincount(population[alive], minlength=len(self._names)).astype(np.int32),
            **{key: total.copy() for key, total in self._totals.items()},
        }
        if not is_survival(env):
            picture = env.render(0)
            return Frame(arrays, None if picture is None else np.array(picture, np.uint8))
        snapshot = env.snapshot(0)
        for dtype, keys in _WORLD_FIELDS.items():
            arrays |= {key: snapshot[key].astype(dtype) for key in keys}
        values, probabilities = (array[: len(alive)] for array in inspect())
        # Digits that nobody reads are most of a replay's size: keep three, and whole percents.
        arrays["value"] = (values.astype(np.float32).view(np.uint32) >> 13 << 13).view(np.float32)
        percent = np.nan_to_num(np.rint(100 * probabilities), nan=UNKNOWN)
        arrays["percent"] = percent.astype(np.uint8)
        arrays["population"] = population.astype(np.int16)
        return Frame(arrays)

    def scene(self, env: Env, frame: Frame) -> dict[str, Any]:
        """What the page needs once, before any frame."""
        return {
            "title": self._title,
            "names": self._names,
            "fields": [(key, a.dtype.name, a.size) for key, a in frame.arrays.items()],
            "colours": {
                "populations": palette.POPULATIONS,
                "terrain": palette.TERRAIN,
                "attacks": palette.ATTACKS,
                "heat": palette.HEAT,
                "ink": palette.INK,
            },
            "world": _describe(env) if is_survival(env) else None,
        }


def is_survival(env: Env) -> TypeGuard["Survival"]:
    # By its parts, since importing the class would load numba for every environment.
    return all(hasattr(env, name) for name in ("snapshot", "visits", "rules", "combat"))


def refuse_blind(env: Env) -> None:
    """Say so if an environment, once reset, has nothing to show."""
    if not is_survival(env) and env.render(0) is None:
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


def _png(pixels: np.ndarray) -> bytes:
    """uint8 [height, width, 3] as a PNG file, so that replays need no imaging library."""
    height, width = pixels.shape[:2]
    rows = np.pad(pixels[..., :3].reshape(height, width * 3), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
