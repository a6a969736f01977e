"""The world of the particle games: discs that push themselves over a plane, among landmarks.

`w.places`, `w.speeds` and `w.forces` are [agents, 2], and `w.landmarks` is [landmarks, 2]. Where
agents talk, `w.messages` is [agents, words]. `w.goals` [G] has the landmarks that the last G
agents should reach. A team's `actions` are [agents] if discrete, and else [agents, strengths].
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from forge.envs.base import Team
from forge.envs.compiled.world import World
from forge.envs.scenes.scene import Look, Scene
from forge.games.common import drawing, setup

PUSHES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
MOVES = len(PUSHES)
THRUST, TIME_STEP, DAMPING = 5.0, 0.1, 0.25
STIFFNESS, SOFTNESS = 100.0, 1e-3
_PUSH_NAMES = ("stay", "left", "right", "down", "up")
_CELLS, _CELLS_PER_UNIT = 18, 6
"""A scene goes from -1.5 to 1.5 on both axes."""


def scatter(w: Any) -> None:
    """Put the agents, at rest, and the landmarks anywhere from -1 to 1."""
    for at in range(max(w.agents, len(w.landmarks))):
        for axis in range(2):
            if at < w.agents:
                w.places[at, axis], w.speeds[at, axis] = w.uniform(-1, 1), 0
            if at < len(w.landmarks):
                w.landmarks[at, axis] = w.uniform(-1, 1)


def push(w: Any, actions: np.ndarray, agent: int, thrust: float) -> None:
    """Set an agent's force. An action is one of `PUSHES`, or has a strength for each."""
    if actions.ndim == 1:  # numba compiles only the branch that an argument's `ndim` takes
        right, up = PUSHES[actions[agent] % MOVES]
        w.forces[agent, 0], w.forces[agent, 1] = thrust * right, thrust * up
    else:
        for axis in range(2):
            strength = actions[agent, 2 * axis + 2] - actions[agent, 2 * axis + 1]
            w.forces[agent, axis] = thrust * strength


def speak(w: Any, actions: np.ndarray, agent: int, moves: int) -> None:
    """Set an agent's message. An action is `word * moves + move`, or ends with a strength for
    each word."""
    words = w.messages.shape[1]
    for word in range(words):
        if actions.ndim == 1:
            w.messages[agent, word] = actions[agent] // moves == word
        else:
            w.messages[agent, word] = actions[agent, actions.shape[1] - words + word]


def distance(one: np.ndarray, other: np.ndarray) -> float:
    return math.sqrt((one[0] - other[0]) ** 2 + (one[1] - other[1]) ** 2)


def repulsion(one: np.ndarray, other: np.ndarray, reach: float) -> tuple[float, float]:
    """The force on the disc at `one` from that at `other`. Their radii add up to `reach`."""
    apart = distance(one, other)
    depth = (reach - apart) / SOFTNESS
    if apart == 0 or depth <= -50:
        return 0.0, 0.0
    # It grows with their overlap, whose kink at zero is rounded off.
    force = STIFFNESS * (SOFTNESS * (max(depth, 0.0) + math.log1p(math.exp(-abs(depth)))))
    return force * ((one[0] - other[0]) / apart), force * ((one[1] - other[1]) / apart)


def collide(w: Any) -> None:
    """Add the forces between agents that touch."""
    places, forces, radii = w.places, w.forces, w.radii
    for agent in range(w.agents):
        for other in range(agent + 1, w.agents):
            force = repulsion(places[agent], places[other], radii[agent] + radii[other])
            for axis in range(2):
                forces[agent, axis] += force[axis]
                forces[other, axis] -= force[axis]


def move(w: Any) -> None:
    """Advance the places by the old speeds, and the speeds by the forces."""
    for agent in range(w.agents):
        for axis in range(2):
            speed = w.speeds[agent, axis]
            w.places[agent, axis] += speed * TIME_STEP
            w.speeds[agent, axis] = speed * (1 - DAMPING) + w.forces[agent, axis] * TIME_STEP


def put(obs: np.ndarray, at: int, values: np.ndarray) -> int:
    """Write `values` [N] into `obs` from `at` on. Gives the index after them."""
    for index in range(len(values)):
        obs[at + index] = values[index]
    return at + len(values)


def put_landmarks(w: Any, agent: int, obs: np.ndarray, at: int) -> int:
    """As `put`, for the landmarks as seen from an agent."""
    for axis in range(2):
        here = w.places[agent, axis]
        for landmark in range(len(w.landmarks)):
            obs[at + 2 * landmark + axis] = w.landmarks[landmark, axis] - here
    return at + 2 * len(w.landmarks)


def share(w: Any, agent: int, obs: np.ndarray) -> None:
    """Copy an observation into the global state, which is all observations in a row."""
    put(w.global_state[w.state_starts[agent] :], 0, obs)


class Kind(NamedTuple):
    """A team of particles."""

    name: str
    agents: int
    seen: int
    """The length of an observation."""
    radius: float
    moves: bool = True
    words: int = 0

    def team(self, continuous: bool) -> Team:
        """With the original's names and spaces, so that one policy plays in both."""
        parts = [size for size in (MOVES * self.moves, self.words) if size]
        actions = (
            spaces.Box(0, 1, (sum(parts),)) if continuous else spaces.Discrete(math.prod(parts))
        )
        names = tuple(f"{self.name}_{number}" for number in range(self.agents))
        return Team(self.name, spaces.Box(-np.inf, np.inf, (self.seen,)), actions, names)


class Particles(World):
    """Declares the arrays of a particle game. A subclass declares the rules."""

    sides_by = "all"
    goals = 0
    landmark_radius = 0.05

    def __init__(
        self, worlds: int, kinds: Sequence[Kind], landmarks: int, max_cycles: int, continuous: bool
    ) -> None:
        continuous = setup.flag("continuous_actions", continuous)
        super().__init__([kind.team(continuous) for kind in kinds], worlds, self.sides_by)
        self._kinds = slots = [kind for kind in kinds for _ in range(kind.agents)]
        starts, pairs = np.cumsum([0, *(kind.seen for kind in slots)]), np.zeros((len(slots), 2))
        state: dict[str, np.ndarray]
        state = {"places": pairs, "speeds": pairs, "landmarks": np.zeros((landmarks, 2))}
        if words := max(kind.words for kind in kinds):
            state["messages"] = np.zeros((len(slots), words))
        if self.goals:
            state["goals"] = np.zeros(self.goals, int)
        self.declare(
            constants={"radii": [kind.radius for kind in slots], "state_starts": starts},
            state=state,
            scratch={"forces": pairs},
            global_state=int(starts[-1]),
            time_limit=setup.whole("max_cycles", max_cycles, 1),
        )

    def action_names(self, slot: int) -> list[str]:
        kind = self._kinds[slot % len(self.agents)]
        words = [f"say {word}" for word in range(kind.words)]
        if not (kind.moves and words):
            return words or list(_PUSH_NAMES)
        return [f"{push}, {word}" for word in words for push in _PUSH_NAMES]

    def scene(self, world: int = 0) -> Scene:
        """A speaker's label is its loudest word."""
        w, scene = self.inspect(world), drawing.squared_paper(_CELLS, _CELLS)
        name = "obstacle" if self.landmark_radius > max(w.radii) else "landmark"
        landmark = Look(name, "#4a5160", "dot", 2 * _CELLS_PER_UNIT * self.landmark_radius)
        for place in w.landmarks:
            scene.thing(landmark, *_cell(place))
        for agent, kind in enumerate(self._kinds):
            # One population may play two teams, so each has a shape.
            shape = ("circle", "hexagon")[w.team[agent]]
            look = Look(kind.name, "", shape, 2 * _CELLS_PER_UNIT * kind.radius)
            word = w.messages[agent].argmax() if kind.words and w.messages[agent].any() else ""
            scene.agent(agent, *_cell(w.places[agent]), look, label=word)
        for last in range(1, self.goals + 1):
            goal = _cell(w.landmarks[w.goals[-last]])
            scene.thing(Look("goal", "#2f9e63", "ring", landmark.size + 0.5), *goal)
            scene.line(Look("way to it", "#2f9e63", "dotted"), _cell(w.places[-last]), goal)
        return scene


def _cell(place: np.ndarray) -> tuple[float, float]:
    """The row and the column of an x and a y."""
    middle = (_CELLS - 1) / 2
    return middle - _CELLS_PER_UNIT * place[1], middle + _CELLS_PER_UNIT * place[0]
