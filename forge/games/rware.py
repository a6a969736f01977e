"""The robot warehouse (Christianos, Schäfer and Albrecht, 2020), by the rules of rware 2.0.0.

Robots carry requested shelves to the two goals at the bottom. `w.shelves` is the floor, with
EMPTY, SHELF or REQUESTED on each cell, whether the shelf stands or is carried.
"""

import functools
import math
import re
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from forge.config.preset import Preset
from forge.envs.compiled.world import World
from forge.envs.scenes.scene import Look, Scene
from forge.errors import UsageError
from forge.games.common import drawing, setup
from forge.games.common.view_policy import ViewPolicy, observed
from forge.models.general import GeneralPolicy
from forge.models.policy import Spec

ROBOT = np.dtype([(name, np.int64) for name in ("row", "column", "facing", "carries")])
PLAN = np.dtype([(name, np.int64) for name in ("row", "column", "ahead", "queue", "rank", "load")])
"""The cell that a robot wants and the robot on it; the longest line behind it and its rank in a
tie; the shelf that it takes along."""
WAIT, FORWARD, TURN_LEFT, TURN_RIGHT, LIFT = range(5)
STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))
LEFT_OF, RIGHT_OF = (2, 3, 1, 0), (3, 2, 0, 1)
EMPTY, SHELF, REQUESTED = range(3)
NOBODY = -1
OWN_NUMBERS, CELL_NUMBERS, ROBOT_NUMBERS = 8, 7, 6
_ROBOT_AT, _SHELF_AT, _REQUESTED_AT = 0, 5, 6
"""Among a cell's numbers."""
_WAVELENGTHS = (3, 6, 12, 24)
"""In cells. Racks repeat after the first."""
_RACKS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_FLOORS = drawing.FLOOR, Look("rack", "#e2dccd", "tile"), Look("goal", "#4a5160", "tile")
_SHELVES = {SHELF: ("shelf", "#b5ad9e"), REQUESTED: ("requested", "#3fae6a")}
_REQUESTS_PER_ROBOT = {"easy": 2, "hard": 0.5}

PRESET = Preset(
    settings=setup.PPO
    | {
        "envs": 512,
        "horizon": 16,
        "stagger": 500,
        "activation": "relu",
        "lr": 1e-2,
        "anneal_steps": 40_000_000,
        "gamma": 0.98,
        "gae_lambda": 0.9,
        "entropy": 0.015,
        "final_entropy_share": 0.0,
        "team_reward": 1.0,
    },
    by_budget=setup.SCHEDULES,
    pictures=drawing.first_frame,
)


def read_name(name: str) -> functools.partial:
    """The world of a name as the papers write it, or of one of rware's ids."""
    pattern = rf"(?:rware-)?({'|'.join(_RACKS)})-(\d{{1,9}})ag(?:-(easy|hard))?(?:-v2)?"
    if not (found := re.fullmatch(pattern, name.lower())):
        raise UsageError(
            f"Unknown environment 'rware:{name}'. Write a size ({', '.join(_RACKS)}) and the "
            "robots, as in rware:tiny-2ag. -easy or -hard may follow."
        )
    (rows, columns), robots = _RACKS[found[1]], int(found[2])
    keywords = {"shelf_rows": rows, "shelf_columns": columns, "robots": robots}
    if found[3]:
        keywords["requests"] = int(robots * _REQUESTS_PER_ROBOT[found[3]])
    return functools.partial(Warehouse, **keywords)


def reset(w: Any) -> None:
    height, width = w.shelves.shape
    for row in range(height):
        for column in range(width):
            w.shelves[row, column] = EMPTY if w.aisles[row, column] else SHELF
    for _ in range(w.requests):
        _request(w)
    for robot in w.robots:
        robot.row = NOBODY
    for robot in w.robots:
        row, column = w.randrange(height), w.randrange(width)
        while _robot_at(w, row, column) != NOBODY:
            row, column = w.randrange(height), w.randrange(width)
        robot.row, robot.column, robot.facing, robot.carries = row, column, w.randrange(4), 0


def _request(w: Any) -> None:
    while True:
        row, column = divmod(w.randrange(w.shelves.size), w.shelves.shape[1])
        if w.shelves[row, column] == SHELF:
            w.shelves[row, column] = REQUESTED
            return


def _robot_at(w: Any, row: int, column: int) -> int:
    for agent, robot in enumerate(w.robots):
        if robot.row == row and robot.column == column:
            return agent
    return NOBODY


def tick(w: Any) -> None:
    _plan(w)
    for agent, robot in enumerate(w.robots):
        action, plan = w.action[agent], w.plans[agent]
        plan.load = EMPTY
        if TURN_LEFT <= action <= TURN_RIGHT:
            robot.facing = (LEFT_OF if action == TURN_LEFT else RIGHT_OF)[robot.facing]
        elif action == LIFT and robot.carries:
            robot.carries = w.aisles[robot.row, robot.column]
        elif action == LIFT:
            robot.carries = w.shelves[robot.row, robot.column] != EMPTY
        elif action == FORWARD and _gets_through(w, agent):
            if robot.carries:
                plan.load = w.shelves[robot.row, robot.column]
                w.shelves[robot.row, robot.column] = EMPTY
            robot.row, robot.column = plan.row, plan.column
    for plan in w.plans:
        if plan.load != EMPTY:
            w.shelves[plan.row, plan.column] = plan.load
    _deliver(w)
    if w.ticks >= w.max_steps:
        w.end()


def _plan(w: Any) -> None:
    """Work out who wants which cell, and how long a line would follow each."""
    plans, (height, width) = w.plans, w.shelves.shape
    for agent, robot in enumerate(w.robots):
        plan, (down, right) = plans[agent], STEPS[robot.facing]
        plan.row, plan.column, plan.ahead = robot.row, robot.column, agent
        plan.queue, plan.rank = 0, 2 * agent
        row, column = robot.row + down, robot.column + right
        if w.action[agent] == FORWARD and 0 <= row < height and 0 <= column < width:
            ahead = _robot_at(w, row, column)
            carried = ahead != NOBODY and w.robots[ahead].carries != 0
            if not robot.carries or w.shelves[row, column] == EMPTY or carried:
                plan.row, plan.column, plan.ahead = row, column, ahead
    for agent in range(w.agents):
        ahead = plans[agent].ahead
        if ahead != NOBODY:
            plans[ahead].rank = min(plans[ahead].rank, 2 * agent + 1)
        for length in range(1, w.agents):
            if ahead == NOBODY or ahead == plans[ahead].ahead:
                break
            plans[ahead].queue = max(plans[ahead].queue, length)
            ahead = plans[ahead].ahead


def _gets_through(w: Any, agent: int) -> bool:
    """A ring of robots turns, but two cannot swap. A line that ends on a free cell moves up, and
    where lines meet, the longest does."""
    plans, front, first = w.plans, agent, True
    for length in range(1, w.agents + 1):
        own = plans[front]
        for rival in plans:
            if rival.row == own.row and rival.column == own.column:
                first &= (rival.queue, -rival.rank) <= (own.queue, -own.rank)
        front = own.ahead
        if front == NOBODY:
            return first
        if front == agent:
            return length > 2
    return False


def _deliver(w: Any) -> None:
    row, middle = w.shelves.shape[0] - 1, w.shelves.shape[1] // 2
    for column in range(middle - 1, middle + 1):
        if w.shelves[row, column] == REQUESTED:
            _request(w)
            w.shelves[row, column] = SHELF
            w.reward[_robot_at(w, row, column)] += 1


def survey(w: Any) -> None:
    """The state: the robots, the requested shelves, and the share of the time that has passed."""
    state, (height, width), at = w.global_state, w.shelves.shape, 0
    for robot in w.robots:
        state[at], state[at + 1] = robot.row / height, robot.column / width
        state[at + 2], state[at + 3] = STEPS[robot.facing]
        state[at + 4] = robot.carries
        state[at + 5] = robot.carries * (w.shelves[robot.row, robot.column] == REQUESTED)
        at += ROBOT_NUMBERS
    for row in range(height):
        for column in range(width):
            if w.shelves[row, column] == REQUESTED and at < len(state) - 1:
                state[at], state[at + 1] = row / height, column / width
                at += 2
    state[-1] = w.ticks / w.max_steps


def observe(w: Any, agent: int) -> None:
    """The robot's place, load, heading and aisle. Then for each cell around it: a robot, that
    robot's heading (up where there is none), a shelf, and a request."""
    obs, me, side = w.obs[agent], w.robots[agent], 2 * w.sight + 1
    obs[0], obs[1], obs[2], obs[7] = me.column, me.row, me.carries, w.aisles[me.row, me.column]
    obs[3 + me.facing] = 1
    top, left, at = me.row - w.sight, me.column - w.sight, OWN_NUMBERS
    for row in range(top, top + side):
        for column in range(left, left + side):
            obs[at + 1] = 1
            if 0 <= row < w.shelves.shape[0] and 0 <= column < w.shelves.shape[1]:
                shelf = w.shelves[row, column]
                obs[at + 5], obs[at + 6] = shelf != EMPTY, shelf == REQUESTED
            at += CELL_NUMBERS
    for robot in w.robots:
        if 0 <= robot.row - top < side and 0 <= robot.column - left < side:
            at = OWN_NUMBERS + CELL_NUMBERS * ((robot.row - top) * side + robot.column - left)
            obs[at], obs[at + 1] = 1, 0
            obs[at + 1 + robot.facing] = 1


class Warehouse(World):
    """It has `shelf_rows` x `shelf_columns` racks, each 2 shelves wide and `column_height` long.
    The one above the goals is left out."""

    preset = PRESET
    action_names = "wait", "forward", "turn left", "turn right", "lift"

    def __init__(
        self,
        worlds: int = 1,
        robots: int = 2,
        shelf_rows: int = 1,
        shelf_columns: int = 3,
        column_height: int = 8,
        requests: int | None = None,
        sight: int = 1,
        max_steps: int = 500,
    ) -> None:
        aisles = _aisles(
            setup.whole("shelf_rows", shelf_rows, 1, 32),
            setup.whole("shelf_columns", shelf_columns, 3, 63),
            setup.whole("column_height", column_height, 1, 32),
        )
        robots, sight = setup.whole("robots", robots, 1, 256), setup.whole("sight", sight, 1, 16)
        requests = setup.whole("requests", robots if requests is None else requests, 0)
        if max(robots, requests) >= (shelves := np.count_nonzero(~aisles)):
            raise UsageError(
                f"A warehouse of {shelves} shelves takes fewer robots and requests than that, "
                f"not {robots} and {requests}. Choose a larger one."
            )
        numbers = OWN_NUMBERS + CELL_NUMBERS * (2 * sight + 1) ** 2
        seen = spaces.Box(-np.inf, np.inf, (numbers,), np.float32)
        super().__init__([setup.team_of(robots, seen, spaces.Discrete(5))], worlds, "all")
        self.declare(
            reset=reset,
            tick=tick,
            survey=survey,
            observe=observe,
            constants={
                "aisles": aisles,
                "requests": requests,
                "sight": sight,
                "max_steps": setup.whole("max_steps", max_steps, 1),
            },
            state={"shelves": np.zeros(aisles.shape, np.uint8), "robots": np.zeros(robots, ROBOT)},
            scratch={"plans": np.zeros(robots, PLAN)},
            global_state=ROBOT_NUMBERS * robots + 2 * requests + 1,
        )

    def scene(self, world: int = 0) -> Scene:
        """A shelf that is carried is a frame around its robot."""
        w = self.inspect(world)
        floor, standing = np.where(w.aisles, 0, 1), np.array(w.shelves)
        floor[-1, floor.shape[1] // 2 - 1 :][:2] = 2
        scene = Scene(*floor.shape, background=drawing.PAPER).tiles(floor, _FLOORS)
        body, sight = Look("robot", "", "arrow", 0.66), Look(size=2 * w.sight + 1)
        for agent, robot in enumerate(w.robots):
            place = robot.row, robot.column
            scene.agent(agent, *place, body, facing=STEPS[robot.facing], sight=sight)
            if robot.carries and standing[place]:
                scene.thing(
                    Look("carried", _SHELVES[standing[place]][1], "frame", 1), 0, 0, on=agent
                )
                standing[place] = EMPTY
        for row, column in np.argwhere(standing):
            scene.thing(Look(*_SHELVES[standing[row, column]], "square"), row, column)
        return scene


def _aisles(rack_rows: int, rack_columns: int, length: int) -> np.ndarray:
    """Where no shelf may be put down, bool [height, width]."""
    if rack_columns % 2 == 0:
        raise UsageError(f"shelf_columns must be odd, to have a middle, not {rack_columns}.")
    rack = np.pad(np.zeros((length, 2), bool), ((1, 0), (1, 0)), constant_values=True)
    aisles = np.pad(
        np.tile(rack, (rack_rows, rack_columns)), ((0, 2), (0, 1)), constant_values=True
    )
    middle = aisles.shape[1] // 2
    aisles[-length - 2 :, middle - 1 : middle + 1] = True
    return aisles


class WarehousePolicy(ViewPolicy):
    """A policy for RWARE that sees the cells around it turned so that it faces up.

    It gets its place as sines and cosines. Of the other robots' headings it keeps the one straight
    ahead.
    """

    columns: Tensor
    frequencies: Tensor
    is_stock = GeneralPolicy.is_stock

    def __init__(
        self, spec: Spec, hidden: int = 64, recurrent: bool = False, activation: str = "tanh"
    ) -> None:
        sides = {OWN_NUMBERS + CELL_NUMBERS * side**2: side for side in range(3, 35, 2)}
        side = sides[observed(spec, "WarehousePolicy", "rware:", sides).size]
        columns = torch.tensor([_turned(side, *heading) for heading in STEPS])
        super().__init__(
            spec, hidden, recurrent, activation, columns.shape[1] + 4 * len(_WAVELENGTHS)
        )
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("frequencies", math.tau / torch.tensor(_WAVELENGTHS), persistent=False)

    def view(self, obs: Tensor) -> Tensor:
        heading = (obs[:, 4] + 2 * obs[:, 5] + 3 * obs[:, 6]).long()
        angles = (obs[:, :2, None] * self.frequencies).flatten(1)
        turned = obs.gather(1, self.columns.index_select(0, heading))
        return torch.cat([turned, angles.sin(), angles.cos()], 1)


def _turned(side: int, down: int, right: int) -> list[int]:
    """Which numbers of an observation a robot with that heading reads, in order."""

    def cell(ahead: int, aside: int) -> int:
        row, column = ahead * down + aside * right, ahead * right - aside * down
        return OWN_NUMBERS + CELL_NUMBERS * ((side // 2 + row) * side + side // 2 + column)

    reach = range(-(side // 2), side // 2 + 1)
    cells = [cell(ahead, aside) for ahead in reach for aside in reach]
    around = [start + kind for start in cells for kind in (_ROBOT_AT, _SHELF_AT, _REQUESTED_AT)]
    ways = (down, right), (-down, -right), (right, -down), (-right, down)
    facing = [cell(1, 0) + 1 + STEPS.index(way) for way in ways]
    return [*range(2, OWN_NUMBERS), *around, *facing]
