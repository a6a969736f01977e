"""A description of what to draw of one world: tiles, things, agents, lines and text."""

import dataclasses
import functools
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from forge.envs import pictures
from forge.envs.scenes.shapes import SHAPES, STROKES
from forge.errors import EnvError, suggest

Place = tuple[float, float]
"""A row and a column."""
_GREY, _MOST_KINDS, _LONGEST_SIDE = "#8a909c", 256, 10_000
_COLOUR = re.compile("#[0-9a-fA-F]{6}")
_BODIES = ("face", "diamond", "triangle", "pentagon", "hexagon", "square", "star")


def _are_finite(numbers: Any, count: int) -> bool:
    """Whether it holds so many finite numbers."""
    try:
        return len(numbers) == count and all(map(math.isfinite, numbers))
    except TypeError:
        return False


@dataclass(frozen=True)
class Look:
    """How a tile, a thing, an agent or a line is drawn. One with a `name` is in the legend.

    - `colour` is "#rrggbb". Without one, an agent has its population's colour, and the rest is
      grey.
    - `shape` may have an outline: circle, face, square, diamond, triangle, pentagon, hexagon, star
      and arrow. Without: dot, ring, frame, cross, tree and stump. Made for tiles: flat, tile (with
      grid lines), and pool and wall, which merge with their like. For lines: solid, dashed and
      dotted. The defaults are flat, circle, the population's shape, and solid.
    - `size` is the width, in cells: by default 1 for a tile, 0.8 for a thing, 0.9 for an agent and
      0.1 for a line.
    """

    name: str = ""
    colour: str = ""
    shape: str = ""
    size: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _are_finite([self.size], 1) and self.size >= 0):
            raise EnvError(f"A Look needs a text as its name and a size above 0, unlike {self}.")
        if self.colour != "":
            _check_colour(self.colour)
        if self.shape and self.shape not in (known := [*SHAPES, *STROKES]):
            hint = suggest(str(self.shape), known)
            raise EnvError(f"There is no shape '{self.shape}'.{hint} Use {', '.join(known)}.")


class Bar(NamedTuple):
    """A gauge above a thing or an agent, such as its health. An agent's are in its panel too."""

    name: str
    value: float
    full: float
    colour: str = "#58c472"


@dataclass
class Mark:
    """A thing or an agent in a scene. `angle` is in radians, clockwise from up."""

    look: Look
    place: Place
    angle: float
    label: str
    bars: tuple[Bar, ...]
    key: Hashable = None
    sight: Look | None = None
    carried: list["Mark"] = field(default_factory=list)


class Line(NamedTuple):
    """Until `Scene.settle`, an end may be an agent's number."""

    look: Look
    start: Any
    end: Any


class Scene:
    """What `Env.scene` gives: a world of `height` x `width` cells, on a `background` colour.

    A place is a row, counted down, and a column. (0, 0) is the middle of the top left cell, and
    fractions are fine. The viewer's overlays have one colour for each cell. Tiles are drawn first,
    then things, agents and lines, each in the order in which they were added. `focus` is the part
    that the page fits and a GIF shows: top, left, bottom and right, in cells from the top left
    corner. It is the whole at first, and may follow the action from tick to tick.
    """

    def __init__(self, height: int = 0, width: int = 0, *, background: str = "#f4f1ea") -> None:
        if not all(isinstance(side, int | np.integer) and side >= 0 for side in (height, width)):
            raise EnvError(f"A Scene's height and width are whole numbers, not {height, width}.")
        if max(height, width) > _LONGEST_SIDE:
            raise EnvError(
                f"A Scene's sides have at most {_LONGEST_SIDE:,} cells, not {height, width}. "
                "Scale its places, so that a cell is about as wide as an agent."
            )
        self.height, self.width, self.background = int(height), int(width), background
        _check_colour(background)
        self.focus: tuple[float, ...] = (0, 0, self.height, self.width)
        self.grid: np.ndarray | None = None
        self.kinds: list[Look] = []
        self.things: list[Mark] = []
        self.agents: dict[int, Mark] = {}
        self.lines: list[Line] = []
        self.texts: list[tuple[str, int | None]] = []
        self.counts: dict[str, np.ndarray] = {}

    def tiles(self, grid: Any, looks: Sequence[Look]) -> Self:
        """Cover the cells. `grid` [height, width] indexes `looks`, of which there may be 256.

        The first look's colour lies under all the others.
        """
        grid = np.asarray(grid)
        if grid.shape != (self.height, self.width) or grid.dtype.kind not in "iub":
            raise EnvError(
                f"The tiles must be whole numbers [{self.height}, {self.width}], as the Scene is, "
                f"not {grid.dtype} {list(grid.shape)}."
            )
        if grid.size and not 0 <= grid.min() <= grid.max() < len(looks) <= _MOST_KINDS:
            raise EnvError(
                f"The tiles go from {grid.min()} to {grid.max()}, and have {len(looks)} looks. "
                f"Give a look for each number from 0 on, and at most {_MOST_KINDS}."
            )
        self.grid = grid.astype(np.uint8)
        self.kinds = [_filled(_checked(look), _GREY, "flat", 1.0) for look in looks]
        return self

    def thing(
        self,
        look: Look,
        row: float,
        column: float,
        *,
        facing: Place | None = None,
        label: object = "",
        bars: Iterable[Bar] = (),
        key: Hashable = None,
        on: int | None = None,
    ) -> None:
        """Add something that no policy plays.

        facing  A direction, as (down, right), to which the shape's top is turned.
        label   A few letters or digits, written on it. Pictures and GIFs have capitals only.
        key     Things with the same key in two ticks glide from one place to the other.
        on      An agent that was added before and carries it. The place is then an offset.
        """
        look = _filled(_checked(look), _GREY, "circle", 0.8)
        mark = _mark(look, row, column, facing, label, bars)
        mark.key = key
        if on is not None and on not in self.agents:
            raise EnvError(f"A thing is on agent {on}, which is not in the Scene. Add that first.")
        (self.things if on is None else self.agents[on].carried).append(mark)

    def agent(
        self,
        agent: int,
        row: float,
        column: float,
        look: Look = Look(),
        *,
        facing: Place | None = None,
        label: object = "",
        bars: Iterable[Bar] = (),
        sight: Look | None = None,
    ) -> None:
        """Add the agent with that number in its world. Leave out the dead.

        The outline of `sight` is drawn around it while it is followed. The rest is as in `thing`.
        """
        if not isinstance(agent, int | np.integer):
            raise EnvError(f"Scene.agent takes an agent's number in its world, not {agent!r}.")
        self.agents[int(agent)] = mark = _mark(_checked(look), row, column, facing, label, bars)
        mark.sight = sight and _filled(_checked(sight), _GREY, "flat", 1.0)

    def add_bar(self, agent: int, bar: Bar) -> None:
        """Give an agent one more bar, if it is in the scene. This suits a subclass's scene."""
        if agent in self.agents:
            self.agents[agent].bars += (_bar(bar),)

    def line(self, look: Look, start: Place | int, end: Place | int) -> None:
        """Add a line, with a dot at its end.

        An end is a place or an agent's number. That stands for the place in which the agent began
        the last tick, and suits what happened before the moves.
        """
        look = _filled(_checked(look, STROKES), _GREY, "solid", 0.1)
        ends = (int(at) if isinstance(at, int | np.integer) else _place(at) for at in (start, end))
        self.lines.append(Line(look, *ends))

    def say(self, text: str, to: int | None = None) -> None:
        """Add text under the drawing, or in its place if the scene has no cells.

        With an agent's number, it is shown only while that agent is followed.
        """
        self.texts.append((str(text), None if to is None else int(to)))

    def count(self, name: str, amounts: Any) -> None:
        """Add what each agent did in the last tick, [agents], to a column of the viewer's table."""
        self.counts[str(name)] = np.array(amounts, float)

    def check(self, agents: int) -> None:
        """Refuse what does not fit a world of so many agents."""
        ends = {at for _, *ends in self.lines for at in ends if isinstance(at, int)}
        if strangers := (self.agents.keys() | ends).difference(range(agents)):
            raise EnvError(
                f"The Scene has agent {min(strangers)}, and a world has 0 to {agents - 1}."
            )
        for name, amounts in self.counts.items():
            if amounts.shape != (agents,) or not np.isfinite(amounts).all():
                raise EnvError(f"The Scene's count '{name}' needs a finite number for each agent.")
        if not self.height * self.width:
            if self.things or self.agents or self.lines:
                raise EnvError("The Scene has no cells to draw on. Give Scene(height, width).")
            return
        top, left, bottom, right = self.focus if _are_finite(self.focus, 4) else (0, 0, 0, 0)
        if not (0 <= top < bottom <= self.height and 0 <= left < right <= self.width):
            raise EnvError(
                "A Scene's focus must lie within its cells, as (top, left, bottom, right), "
                f"unlike {self.focus}."
            )

    def settle(self, population: np.ndarray, before: "Scene | None" = None) -> Self:
        """Fill in the agents' looks by their `population` [agents], and the places of lines' ends.

        `before` is the scene of one tick earlier.
        """
        self.check(len(population))
        for agent, mark in self.agents.items():
            own = look_of(int(population[agent]))
            shape = "circle" if mark.label and own.shape == "face" else own.shape  # no eyes on it
            mark.look = _filled(mark.look, own.colour, shape, own.size)
        known, lines, self.lines = self.agents | (before.agents if before else {}), self.lines, []
        for look, *ends in lines:
            if all(at in known for at in ends if isinstance(at, int)):
                places = (known[at].place if isinstance(at, int) else at for at in ends)
                self.lines.append(Line(look, *places))
        # A line would seem to belong to nobody, if its agents have stepped away from its ends.
        for agent in {at for _, *ends in lines for at in ends if at in self.agents}:
            mark, start = self.agents[agent], known[agent].place
            if 0 < math.dist(start, mark.place) < 2:
                self.lines.append(Line(Look("", mark.look.colour, "solid", 0.1), mark.place, start))
        return self

    @property
    def legend(self) -> list[Look]:
        """The first look with each name."""
        marks = [*self.things, *self.agents.values()]
        marks += [thing for mark in marks for thing in mark.carried]
        looks = [*self.kinds, *(one.look for one in marks), *(one.look for one in self.lines)]
        return list({look.name: look for look in reversed(looks) if look.name}.values())[::-1]


@functools.cache
def look_of(population: int) -> Look:
    """A population's agents. When the colours run out, the shape changes."""
    turn, colour = divmod(population, len(pictures.POPULATIONS))
    return Look("", pictures.POPULATIONS[colour], _BODIES[turn % len(_BODIES)], 0.9)


@functools.lru_cache(4096)
def _filled(look: Look, colour: str, shape: str, size: float) -> Look:
    return dataclasses.replace(
        look, colour=look.colour or colour, shape=look.shape or shape, size=float(look.size or size)
    )


def _checked(look: Look, shapes: dict[str, Any] = SHAPES) -> Look:
    if not isinstance(look, Look):
        raise EnvError(f"A Scene takes a forge.Look here, not {look!r}.")
    if look.shape and look.shape not in shapes:
        raise EnvError(f"The shape '{look.shape}' does not fit here. Use {', '.join(shapes)}.")
    return look


def _check_colour(colour: object) -> None:
    if not (isinstance(colour, str) and _COLOUR.fullmatch(colour)):
        raise EnvError(f"A colour is written as in '#e69f00', not {colour!r}.")


def _place(pair: Any, what: str = "A place") -> Place:
    if not _are_finite(pair, 2):
        raise EnvError(f"{what} in a Scene must be two finite numbers, down and right, not {pair}.")
    return float(pair[0]), float(pair[1])


def _mark(
    look: Look, row: float, column: float, facing: Place | None, label: object, bars: Iterable[Bar]
) -> Mark:
    down, right = _place(facing, "A facing") if facing is not None else (0.0, 0.0)
    angle = math.atan2(right, -down) if down or right else 0.0
    return Mark(look, _place((row, column)), angle, str(label), tuple(map(_bar, bars)))


def _bar(bar: Bar) -> Bar:
    if not (isinstance(bar, Bar) and _are_finite((bar.value, bar.full), 2) and bar.full > 0):
        raise EnvError(
            f"Each of `bars` is a forge.Bar with a finite value and `full` above 0, not {bar!r}."
        )
    _check_colour(bar.colour)
    return Bar(str(bar.name), float(bar.value), float(bar.full), bar.colour)
