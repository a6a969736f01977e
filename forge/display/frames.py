"""One moment of a watched world, and the JSON in which `page/frames.js` gets it."""

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from forge.envs import pictures
from forge.envs.base import Drawing
from forge.envs.scenes.scene import Look, Mark, Scene

_ZERO = ord("0")
"""A tile is sent as the character that comes so many after this one."""


@dataclass(frozen=True)
class Frame:
    """What is drawn, and the `facts` for the panel. The `verdict` marks an episode's last position.

    In a game of turns, some of the living do not act.
    """

    drawing: Drawing
    facts: dict[str, Any]
    verdict: str = ""
    has_turns: bool = False

    def as_json(self) -> dict[str, Any]:
        content = _plain(self.facts) | {"verdict": self.verdict}
        if isinstance(self.drawing, Scene):
            content["scene"] = _scene_as_json(self.drawing)
        elif self.drawing is not None:
            content["picture"] = as_base64(pictures.png(self.drawing))
        return content


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _scene_as_json(scene: Scene) -> dict[str, Any]:
    """Looks and the kinds of bars are listed once, and then named by their index.

    Agents are in columns, which pack a third smaller than rows.
    """
    looks: dict[Look, int] = {}
    gauges: dict[tuple[str, float, str], int] = {}

    def index(look: Look) -> int:
        return looks.setdefault(look, len(looks))

    def listed(mark: Mark, key: object) -> list[Any]:
        bars = [
            [gauges.setdefault((bar.name, bar.full, bar.colour), len(gauges)), _number(bar.value)]
            for bar in mark.bars
        ]
        sight, carried = (
            mark.sight and index(mark.sight),
            [listed(one, None) for one in mark.carried],
        )
        place = [_place(mark.place), _number(mark.angle)]
        return [key, index(mark.look), *place, mark.label, bars, sight, carried]

    content = {
        "size": [scene.height, scene.width],
        "focus": _plain(scene.focus),
        "background": scene.background,
        "tiles": None
        if scene.grid is None
        else (scene.grid + np.uint16(_ZERO)).astype("<u2").tobytes().decode("utf-16-le"),
        "kinds": list(map(index, scene.kinds)),
        "lines": [[index(look), _place(start), _place(end)] for look, start, end in scene.lines],
        "things": [listed(one, None if one.key is None else repr(one.key)) for one in scene.things],
        "agents": list(zip(*(listed(mark, at) for at, mark in scene.agents.items()), strict=True)),
        "legend": list(map(index, scene.legend)),
        "texts": scene.texts,
    }
    described = [[look.name, look.colour, look.shape, round(look.size, 3)] for look in looks]
    return content | {"looks": described, "gauges": list(gauges)}


def _place(place: tuple[float, float]) -> list[float]:
    return [int(part) if part.is_integer() else round(part, 2) for part in place]


def _number(number: float) -> float | None:
    """Four digits, since the rest would be most of a replay's size. JSON has no NaN."""
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() else float(f"{number:.4g}")


def _plain(value: Any) -> Any:
    """A tree of numpy's and Python's values as JSON takes it."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f":
            return value.tolist()
        value = value.tolist()
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    return [_plain(one) for one in value]
