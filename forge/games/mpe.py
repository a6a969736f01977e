"""Five particle games (Lowe et al., 2017), by the rules of mpe2 and with its keywords.

`common/particles.py` has their physics, and the shapes of their arrays.
"""

import functools
import math
import re
from typing import Any

import numpy as np

from forge.config import Setting
from forge.config.preset import Preset
from forge.errors import UsageError
from forge.games.common import drawing, particles, setup
from forge.games.common.particles import MOVES, THRUST, Kind, distance, put, put_landmarks

SPEAKER, LISTENER = range(2)
SPEAKER_COLOURS, REFERENCE_COLOURS = 0.15 + 0.5 * np.eye(3), 0.25 + 0.5 * np.eye(3)
"""A goal is observed as its landmark's red, green and blue."""
ADVERSARIES = 0
"""Their team's number. Their slots come first."""
TAG_THRUSTS, TAG_TOP_SPEEDS = (3.0, 4.0), (1.0, 1.3)
"""By team."""
TAG_PRIZE, OBSTACLE_RADIUS = 10, 0.2

_Q_LEARNING = {
    "envs": 64,
    "horizon": 25,
    "activation": "relu",
    "lr": 1e-2,
    "softness": 0.03,
    "correct_traces": False,
}
PRESET = Preset(
    settings=setup.PPO
    | {
        "envs": 256,
        "horizon": 25,
        "minibatches": 6,
        "lr": 2e-2,
        "anneal_steps": 9_000_000,
        "gamma": 0.85,
        "gae_lambda": 0.85,
        "entropy": 0.03,  # with less, a speaker often settles on two of its three words
        "final_entropy_share": 0.0,
    },
    by_algorithm=setup.for_replayed_q(setup.REPLAY | _Q_LEARNING)
    | {
        "qmix": setup.REPLAY | _Q_LEARNING | {"lr": 3e-3},  # it diverges at the others' rate
        "happo": {"epochs": 1, "minibatches": 6},
        "mat": {"hidden": 32, "lr": 1e-2},
        "pqn": _Q_LEARNING | {"minibatches": 4},
        "maddpg": {"envs": 64, "gae_lambda": 0, "gamma": 0.8},
    },
    by_budget=setup.SCHEDULES,
    pictures=drawing.first_frame,
)


def read_name(name: str) -> functools.partial:
    for short, (version, game) in GAMES.items():
        if re.fullmatch(f"(simple_)?{short}(_v{version})?", name.lower().replace("-", "_")):
            return functools.partial(game)
    raise UsageError(
        f"Unknown environment 'mpe:{name}'. Write one of "
        f"{', '.join(f'mpe:simple_{short}' for short in GAMES)}. "
        "The other particle games are pettingzoo:mpe2/NAME."
    )


def _local_ratio(value: float) -> dict[str, float]:
    """The constant that weighs an agent's own reward against the common one."""
    return {"local_ratio": Setting(float, 0.5, "", low=0, high=1).read("local_ratio", value)}


def _put_motion(w: Any, agent: int, obs: np.ndarray) -> int:
    """Start `obs` with the agent's speed and place. Gives the index after them."""
    for axis in range(2):
        obs[axis], obs[2 + axis] = w.speeds[agent, axis], w.places[agent, axis]
    return 4


def _put_surroundings(w: Any, agent: int, obs: np.ndarray, at: int) -> int:
    """As `put`, for the landmarks and then the other agents, as seen from this one."""
    landmarks, places, agents = w.landmarks, w.places, w.agents
    for axis in range(2):  # one loop for both: with `put_landmarks`, a step is a sixth slower
        here = places[agent, axis]
        for landmark in range(len(landmarks)):
            obs[at + 2 * landmark + axis] = landmarks[landmark, axis] - here
        for nth in range(agents - 1):
            obs[at + 2 * (len(landmarks) + nth) + axis] = places[nth + (nth >= agent), axis] - here
    return at + 2 * (len(landmarks) + agents - 1)


def _touch(w: Any, agent: int, other: int) -> bool:
    return distance(w.places[agent], w.places[other]) < w.radii[agent] + w.radii[other]


def reset_with_goals(w: Any) -> None:
    particles.scatter(w)
    for at in range(len(w.goals)):
        w.goals[at] = w.randrange(len(w.landmarks))


def reset_in_silence(w: Any) -> None:
    reset_with_goals(w)
    for agent in range(w.agents):
        for word in range(w.messages.shape[1]):
            w.messages[agent, word] = 0


def tick_spread(w: Any) -> None:
    """All pay for each landmark's distance to its nearest agent, and each for its collisions."""
    for agent in range(w.agents):
        particles.push(w, w.action, agent, THRUST)
    particles.collide(w)
    particles.move(w)
    uncovered = 0.0
    for landmark in range(w.agents):
        nearest = math.inf
        for agent in range(w.agents):
            nearest = min(nearest, distance(w.places[agent], w.landmarks[landmark]))
        uncovered += nearest
    for agent in range(w.agents):
        touched = 0
        for other in range(w.agents):
            touched += other != agent and _touch(w, agent, other)
        w.reward[agent] = -(1 - w.local_ratio) * uncovered - w.local_ratio * touched


def observe_spread(w: Any, agent: int) -> None:
    """Its speed, place and surroundings. The rest is for messages, which nobody sends."""
    obs = w.obs[agent]
    _put_surroundings(w, agent, obs, _put_motion(w, agent, obs))
    particles.share(w, agent, obs)


class SimpleSpread(particles.Particles):
    """N agents should cover N landmarks without touching each other."""

    preset = PRESET

    def __init__(
        self,
        worlds: int = 1,
        N: int = 3,
        local_ratio: float = 0.5,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        agents = setup.whole("N", N, 1, 256)
        kinds = [Kind("agent", agents, seen=6 * agents, radius=0.15)]
        super().__init__(worlds, kinds, agents, max_cycles, continuous_actions)
        self.declare(
            reset=particles.scatter,
            tick=tick_spread,
            observe=observe_spread,
            constants=_local_ratio(local_ratio),
        )


def tick_speaker_listener(w: Any) -> None:
    """Both pay the square of the listener's distance to its goal."""
    particles.speak(w, w.action.speaker, SPEAKER, 1)
    particles.push(w, w.action.listener, LISTENER, THRUST)
    particles.move(w)
    missed = distance(w.places[LISTENER], w.landmarks[w.goals[0]])
    w.reward[SPEAKER] = w.reward[LISTENER] = -missed * missed


def observe_speaker_listener(w: Any, agent: int) -> None:
    """The speaker sees the goal's colour; the listener its speed, the landmarks and the message."""
    obs = w.obs.speaker[agent] if agent == SPEAKER else w.obs.listener[agent]
    if agent == SPEAKER:
        put(obs, 0, w.colours[w.goals[0]])
    else:
        at = put(obs, 0, w.speeds[agent])
        at = put_landmarks(w, agent, obs, at)
        put(obs, at, w.messages[SPEAKER])
    particles.share(w, agent, obs)


class SimpleSpeakerListener(particles.Particles):
    """A speaker, who cannot move, tells a listener which of three landmarks to go to."""

    preset = PRESET
    goals, landmark_radius = 1, 0.04

    def __init__(
        self, worlds: int = 1, max_cycles: int = 25, continuous_actions: bool = False
    ) -> None:
        kinds = [
            Kind("speaker", 1, seen=3, radius=0.075, moves=False, words=3),
            Kind("listener", 1, seen=11, radius=0.075),
        ]
        super().__init__(worlds, kinds, 3, max_cycles, continuous_actions)
        self.declare(
            reset=reset_in_silence,
            tick=tick_speaker_listener,
            observe=observe_speaker_listener,
            constants={"colours": SPEAKER_COLOURS},
        )


def tick_reference(w: Any) -> None:
    """Each pays for the mean distance to the goals, and for the other's distance."""
    for agent in range(2):
        particles.push(w, w.action, agent, THRUST)
        particles.speak(w, w.action, agent, MOVES)
    particles.move(w)
    first = distance(w.places[0], w.landmarks[w.goals[0]])
    second = distance(w.places[1], w.landmarks[w.goals[1]])
    common = (1 - w.local_ratio) * (first + second) / 2
    w.reward[0], w.reward[1] = -common - w.local_ratio * second, -common - w.local_ratio * first


def observe_reference(w: Any, agent: int) -> None:
    """Its speed, the landmarks, the colour of the other's goal, and the other's message."""
    obs, other = w.obs[agent], 1 - agent
    at = put(obs, 0, w.speeds[agent])
    at = put_landmarks(w, agent, obs, at)
    at = put(obs, at, w.colours[w.goals[other]])
    put(obs, at, w.messages[other])
    particles.share(w, agent, obs)


class SimpleReference(particles.Particles):
    """Two agents move and talk. Each knows which of three landmarks the other should go to."""

    preset = PRESET
    goals = 2

    def __init__(
        self,
        worlds: int = 1,
        local_ratio: float = 0.5,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        kinds = [Kind("agent", 2, seen=21, radius=0.05, words=10)]
        super().__init__(worlds, kinds, 3, max_cycles, continuous_actions)
        self.declare(
            reset=reset_in_silence,
            tick=tick_reference,
            observe=observe_reference,
            constants={"colours": REFERENCE_COLOURS, **_local_ratio(local_ratio)},
        )


def reset_tag(w: Any) -> None:
    particles.scatter(w)
    for obstacle in range(len(w.landmarks)):
        for axis in range(2):
            w.landmarks[obstacle, axis] *= 0.9


def tick_tag(w: Any) -> None:
    """Each touch between the teams costs the one who is caught, and pays every adversary."""
    _move_among_obstacles(w)
    for prey in range(w.adversaries, w.agents):
        touches = 0
        for adversary in range(w.adversaries):
            touches += _touch(w, prey, adversary)
        for adversary in range(w.adversaries):
            w.reward[adversary] += TAG_PRIZE * touches
        straying = _straying_cost(w.places[prey, 0]) + _straying_cost(w.places[prey, 1])
        w.reward[prey] = -TAG_PRIZE * touches - straying


def _move_among_obstacles(w: Any) -> None:
    for agent in range(w.agents):
        actions = w.action.adversary if w.team[agent] == ADVERSARIES else w.action.agent
        particles.push(w, actions, agent, TAG_THRUSTS[w.team[agent]])
        reach = w.radii[agent] + OBSTACLE_RADIUS
        for obstacle in range(len(w.landmarks)):
            force = particles.repulsion(w.places[agent], w.landmarks[obstacle], reach)
            for axis in range(2):
                w.forces[agent, axis] += force[axis]
    particles.collide(w)
    particles.move(w)
    for agent in range(w.agents):
        speed = math.sqrt(w.speeds[agent, 0] ** 2 + w.speeds[agent, 1] ** 2)
        for axis in range(2):
            w.speeds[agent, axis] /= max(speed / TAG_TOP_SPEEDS[w.team[agent]], 1.0)


def _straying_cost(coordinate: float) -> float:
    """0 up to 0.9 from the middle, 1 at the edge, and at most 10 beyond it."""
    beyond = abs(coordinate) - 1
    return max(1 + 10 * beyond, 0.0) if beyond < 0 else math.exp(min(2 * beyond, math.log(10.0)))


def observe_tag(w: Any, agent: int) -> None:
    """Its speed, place and surroundings, then the speeds of the other prey."""
    obs = w.obs.adversary[agent] if w.team[agent] == ADVERSARIES else w.obs.agent[agent]
    at = _put_surroundings(w, agent, obs, _put_motion(w, agent, obs))
    for prey in range(w.adversaries, w.agents):
        if prey != agent:
            at = put(obs, at, w.speeds[prey])
    particles.share(w, agent, obs)


class SimpleTag(particles.Particles):
    """Slow adversaries chase faster prey, the team `agent`, around obstacles."""

    preset = PRESET
    sides_by, landmark_radius = "teams", OBSTACLE_RADIUS

    def __init__(
        self,
        worlds: int = 1,
        num_good: int = 1,
        num_adversaries: int = 3,
        num_obstacles: int = 2,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        prey = setup.whole("num_good", num_good, 1, 256)
        adversaries = setup.whole("num_adversaries", num_adversaries, 1, 256)
        obstacles = setup.whole("num_obstacles", num_obstacles, 0, 256)
        seen = 2 * (obstacles + adversaries + 2 * prey)
        kinds = [
            Kind("adversary", adversaries, seen + 2, radius=0.075),
            Kind("agent", prey, seen, radius=0.05),
        ]
        super().__init__(worlds, kinds, obstacles, max_cycles, continuous_actions)
        self.declare(
            reset=reset_tag,
            tick=tick_tag,
            observe=observe_tag,
            constants={"adversaries": adversaries},
        )


def tick_adversary(w: Any) -> None:
    """The adversary pays its distance to the goal. The others earn that, less their least."""
    particles.push(w, w.action.adversary, 0, THRUST)
    for agent in range(1, w.agents):
        particles.push(w, w.action.agent, agent, THRUST)
    particles.move(w)
    goal, nearest = w.landmarks[w.goals[0]], math.inf
    for agent in range(1, w.agents):
        nearest = min(nearest, distance(w.places[agent], goal))
    missed = distance(w.places[0], goal)
    w.reward[0] = -missed
    for agent in range(1, w.agents):
        w.reward[agent] = missed - nearest


def observe_adversary(w: Any, agent: int) -> None:
    """The way to the goal, which the adversary lacks, and its surroundings."""
    if w.team[agent] == ADVERSARIES:
        obs, at = w.obs.adversary[agent], 0
    else:
        obs, at = w.obs.agent[agent], 2
        for axis in range(2):
            obs[axis] = w.landmarks[w.goals[0], axis] - w.places[agent, axis]
    _put_surroundings(w, agent, obs, at)
    particles.share(w, agent, obs)


class SimpleAdversary(particles.Particles):
    """N agents should reach one of N landmarks, without showing an adversary which it is."""

    preset = PRESET
    sides_by, goals, landmark_radius = "teams", 1, 0.08

    def __init__(
        self, worlds: int = 1, N: int = 2, max_cycles: int = 25, continuous_actions: bool = False
    ) -> None:
        agents = setup.whole("N", N, 1, 256)
        kinds = [
            Kind("adversary", 1, seen=4 * agents, radius=0.15),
            Kind("agent", agents, seen=4 * agents + 2, radius=0.15),
        ]
        super().__init__(worlds, kinds, agents, max_cycles, continuous_actions)
        self.declare(reset=reset_with_goals, tick=tick_adversary, observe=observe_adversary)


GAMES = {
    "spread": (4, SimpleSpread),
    "speaker_listener": (4, SimpleSpeakerListener),
    "reference": (3, SimpleReference),
    "tag": (4, SimpleTag),
    "adversary": (3, SimpleAdversary),
}
"""By name, the original's version and the world."""
