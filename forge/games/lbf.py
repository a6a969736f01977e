"""Level-Based Foraging (Albrecht and Ramamoorthy, 2013), by the rules of lbforaging 2.0.0.

Players beside a food lift it if their levels add up to its level. `w.players` and `w.foods` have
a row, a column and a level each. Foods are in reading order, and one that is gone has level 0.
"""

import functools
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
from forge.kernels.guard import can_compile
from forge.kernels.jit import jit
from forge.models.general import GeneralPolicy
from forge.models.policy import Spec

PIECE = np.dtype([("row", np.int64), ("column", np.int64), ("level", np.int64)])
MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0))
LOAD = 5
STRONGEST = 2
TRIES = 1000
"""To place all foods. On a crowded field some stay out."""

# A team is paid only when all lift at once, so agents explore wherever their Q is flat.
_Q_LEARNING = {
    "envs": 256,
    "horizon": 8,
    "minibatches": 4,
    "lr": 1e-2,
    "gamma": 0.95,
    "replay_ratio": 2.0,
    "replay_size": 100_000,
    "softness": 0.1,
    "correct_traces": False,
}
PRESET = Preset(
    settings=setup.PPO
    | {
        "envs": 512,
        "horizon": 8,
        "recurrent": True,  # without a memory, greedy agents get stuck in loops
        "bptt": 8,
        "filter_observations": True,
        "lr": 6e-3,
        "anneal_steps": 20_000_000,
        "gamma": 0.93,
        "gae_lambda": 0.65,
        "entropy": 0.005,
        "final_entropy_share": 0.0,
        "team_reward": 1.0,
    },
    by_algorithm=setup.for_replayed_q(_Q_LEARNING)
    | {"qmix": _Q_LEARNING | {"softness": 0.03}},  # with 0.1 it stalls near a return of 0.9
    by_budget=setup.SCHEDULES,
    pictures=drawing.first_frame,
)


def read_name(name: str) -> functools.partial:
    """The world of a name as the papers write it, or of one of lbforaging's ids."""
    pattern = r"(?:foraging-)?(?:(\d{1,9})s-)?(\d{1,9})x\2-(\d{1,9})p-(\d{1,9})f(-coop)?(?:-v3)?"
    if not (found := re.fullmatch(pattern, name.lower())):
        raise UsageError(
            f"Unknown environment 'lbf:{name}'. Write a square field, players and foods, as in "
            "lbf:8x8-2p-2f. A sight may come first and -coop last: lbf:2s-8x8-2p-2f-coop."
        )
    numbers = zip(("sight", "size", "players", "foods"), found.groups(), strict=False)
    keywords: dict[str, Any] = {key: int(number) for key, number in numbers if number}
    return functools.partial(Foraging, **keywords | ({"coop": True} if found[5] else {}))


def reset(w: Any) -> None:
    # As in the original, a player avoids the cells where the last episode left the unplaced.
    weak = 0
    for player in w.players:
        row, column = w.randrange(w.size), w.randrange(w.size)
        while _has_player(w, row, column):
            row, column = w.randrange(w.size), w.randrange(w.size)
        player.row, player.column, player.level = row, column, 1 + w.randrange(STRONGEST)
        weak += player.level == 1
    lifters = min(w.agents, 3)
    _place_foods(w, 2 * lifters - min(weak, lifters))  # what the three weakest lift


def _place_foods(w: Any, heaviest: int) -> None:
    foods, count = w.foods, 0
    for food in foods:
        food.row, food.column, food.level = w.size + 2, 0, 0
    w.total = 0
    for _ in range(TRIES):
        row, column = 1 + w.randrange(w.size - 2), 1 + w.randrange(w.size - 2)
        crowded = _has_player(w, row, column)
        for food in foods:  # no cell may touch two
            crowded |= abs(food.row - row) + abs(food.column - column) <= 2
        if crowded:
            continue
        level = heaviest if w.coop else 1 + w.randrange(heaviest - w.paper_levels)
        at = count
        while at > 0 and foods[at - 1].row * w.size + foods[at - 1].column > row * w.size + column:
            before = foods[at - 1]
            foods[at].row, foods[at].column, foods[at].level = (
                before.row,
                before.column,
                before.level,
            )
            at -= 1
        foods[at].row, foods[at].column, foods[at].level = row, column, level
        w.total += level
        count += 1
        if count == len(foods):
            return


def _has_player(w: Any, row: int, column: int) -> bool:
    found = False
    for player in w.players:
        found |= (player.row == row) & (player.column == column)
    return found


def tick(w: Any) -> None:
    _move(w)
    left = 0
    for food in w.foods:
        strength = 0
        for agent in range(w.agents):
            strength += _lift(w, agent, food)
        if 0 < food.level <= strength:
            for agent in range(w.agents):
                w.reward[agent] += _lift(w, agent, food) * food.level / (strength * w.total)
            food.level = 0
        left += food.level
    if left == 0 or w.ticks >= w.max_steps:
        w.end()


def _move(w: Any) -> None:
    """A player moves if nobody else wants the same cell. Who stands still wants its own."""
    wanted = w.wanted
    for agent, player in enumerate(w.players):
        down, right = MOVES[w.action[agent]]
        row, column = player.row + down, player.column + right
        blocked = not (0 <= row < w.size and 0 <= column < w.size)
        for food in w.foods:
            blocked |= (food.level > 0) & (food.row == row) & (food.column == column)
        wanted[agent] = player.row * w.size + player.column if blocked else row * w.size + column
    for agent, player in enumerate(w.players):
        rivals = 0
        for cell in wanted:
            rivals += cell == wanted[agent]
        if rivals == 1:
            player.row, player.column = divmod(wanted[agent], w.size)


def _lift(w: Any, agent: int, food: Any) -> int:
    player = w.players[agent]
    beside = abs(player.row - food.row) + abs(player.column - food.column) == 1
    return player.level * (beside & (w.action[agent] == LOAD))


def survey(w: Any) -> None:
    """The state: every food, every player, and the share of the time that has passed."""
    state = w.global_state
    for at, food in enumerate(w.foods):
        there = food.level > 0
        _write(state, at, food.row if there else -1, food.column if there else -1, food.level)
    for agent, player in enumerate(w.players):
        _write(state, len(w.foods) + agent, player.row, player.column, player.level)
    state[-1] = w.ticks / w.max_steps


def observe(w: Any, agent: int) -> None:
    """The foods in sight, the agent and the players in sight, placed from the view's corner."""
    obs, me, at = w.obs[agent], w.players[agent], 0
    top, left = max(me.row - w.sight, 0), max(me.column - w.sight, 0)
    for place in range(len(w.foods) + w.agents):
        _write(obs, place, -1, -1, 0)
    for food in w.foods:
        if food.level > 0 and max(abs(food.row - me.row), abs(food.column - me.column)) <= w.sight:
            _write(obs, at, food.row - top, food.column - left, food.level)
            at += 1
    _write(obs, len(w.foods), me.row - top, me.column - left, me.level)
    at = len(w.foods) + 1
    for other, player in enumerate(w.players):
        # For players the view keeps its size at the top and the left edge, and so reaches further.
        row, column = player.row - top, player.column - left
        if other != agent and min(row, column) >= 0 and max(row, column) <= 2 * w.sight:
            _write(obs, at, row, column, player.level)
            at += 1


def _write(numbers: np.ndarray, at: int, row: int, column: int, level: int) -> None:
    numbers[3 * at], numbers[3 * at + 1], numbers[3 * at + 2] = row, column, level


class Foraging(World):
    """With `coop` every food is as heavy as the three weakest players can lift. Otherwise it is
    from 1 up to that, or with `paper_levels` to one less, as in Papoudakis et al. (2021)."""

    preset = PRESET
    action_names = "stay", "north", "south", "west", "east", "load"

    def __init__(
        self,
        worlds: int = 1,
        size: int = 8,
        players: int = 2,
        foods: int = 2,
        coop: bool = False,
        sight: int | None = None,
        paper_levels: bool = False,
        max_steps: int = 50,
    ) -> None:
        size, foods = setup.whole("size", size, 3, 256), setup.whole("foods", foods, 1, 256)
        players = setup.whole("players", players, 2, 256)
        if 2 * players > size**2:
            raise UsageError(f"A field of {size}x{size} holds at most {size**2 // 2} players.")
        food, player = (
            [size - 1, size - 1, STRONGEST * min(players, 3)],
            [size - 1, size - 1, STRONGEST],
        )
        low, high = [-1, -1, 0] * (foods + players), food * foods + player * players
        seen = spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
        super().__init__([setup.team_of(players, seen, spaces.Discrete(len(MOVES)))], worlds, "all")
        self.declare(
            reset=reset,
            tick=tick,
            survey=survey,
            observe=observe,
            constants={
                "size": size,
                "sight": size if sight is None else setup.whole("sight", sight, 1, 256),
                "coop": setup.flag("coop", coop),
                "paper_levels": setup.flag("paper_levels", paper_levels),
                "max_steps": setup.whole("max_steps", max_steps, 1),
            },
            state={
                "players": np.full(players, -1, PIECE),
                "foods": np.zeros(foods, PIECE),
                "total": 0,
            },
            scratch={"wanted": np.zeros(players, np.int64)},
            global_state=len(low) + 1,
        )

    def scene(self, world: int = 0) -> Scene:
        w = self.inspect(world)
        scene, body = drawing.squared_paper(w.size, w.size), Look("player", "", "circle", 0.84)
        for food in w.foods:
            if food.level:
                look = Look("food", "#8cc07a", "square")
                scene.thing(look, food.row, food.column, label=food.level)
        sight = Look(size=2 * w.sight + 1) if w.sight < w.size else None
        for agent, player in enumerate(w.players):
            scene.agent(agent, player.row, player.column, body, label=player.level, sight=sight)
        scene.say("The numbers are levels." if scene.things else "All food is collected.")
        return scene


class ForagingPolicy(ViewPolicy):
    """A policy for Level-Based Foraging that sees foods and players relative to itself.

    It gets its own place, and of each food and player the level, the offset from itself, that
    offset's signs, and whether it is one step away.

    A food that is gone or out of sight has level 0 and the first food's offset. Otherwise a team
    that has learned to fetch the second of two foods would stand still once only one is left.
    """

    is_stock = GeneralPolicy.is_stock

    def __init__(
        self, spec: Spec, hidden: int = 64, recurrent: bool = False, activation: str = "tanh"
    ) -> None:
        highest = observed(spec, "ForagingPolicy", "lbf:", range(9, 1539, 3)).high.reshape(-1, 3)
        super().__init__(spec, hidden, recurrent, activation, 6 * len(highest) + 2)
        self._own = int(highest[:, 2].argmin())  # the first player: a food can be of a higher level
        self._middle = float(highest[0, 0]) / 2

    def view(self, obs: Tensor) -> Tensor:
        if can_compile(obs) and not obs.requires_grad:
            return torch.from_numpy(_offsets(obs.contiguous().numpy(), self._own, self._middle))
        places, levels = obs.unflatten(1, (-1, 3)).split([2, 1], 2)
        here = places[:, self._own]
        offsets = (places - here[:, None]) * (levels > 0)
        missing = (levels == 0) & (torch.arange(levels.shape[1], device=obs.device) < self._own)[
            :, None
        ]
        offsets = torch.where(missing, offsets[:, :1], offsets)
        beside = offsets.abs().sum(2, keepdim=True) == 1
        pieces = torch.cat([offsets.sign(), offsets / self._middle, 2.0 * beside, levels / 2], 2)
        return torch.cat([pieces.flatten(1), here / self._middle - 1], 1)


@jit
def _offsets(obs: np.ndarray, own: int, middle: float) -> np.ndarray:
    """`ForagingPolicy.view` in one pass."""
    pieces, unit = obs.shape[1] // 3, np.float32(1 / middle)
    views = np.empty((len(obs), 6 * pieces + 2), np.float32)
    for agent in range(len(obs)):
        row, column = obs[agent, 3 * own], obs[agent, 3 * own + 1]
        for piece in range(pieces):
            level, at = obs[agent, 3 * piece + 2], 6 * piece
            shown = 3 * piece if level > 0 or piece >= own else 0
            there = np.float32(obs[agent, shown + 2] > 0)
            down, right = (
                (obs[agent, shown] - row) * there,
                (obs[agent, shown + 1] - column) * there,
            )
            views[agent, at] = (down > 0) - (down < 0)
            views[agent, at + 1] = (right > 0) - (right < 0)
            views[agent, at + 2], views[agent, at + 3] = down * unit, right * unit
            views[agent, at + 4], views[agent, at + 5] = (
                2 * (abs(down) + abs(right) == 1),
                level / 2,
            )
        views[agent, -2], views[agent, -1] = row * unit - 1, column * unit - 1
    return views
