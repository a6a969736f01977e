"""Level-Based Foraging (Albrecht and Ramamoorthy, 2013), by the rules of lbforaging 2.0.0.

Players beside a food lift it if their levels add up to its level. `w.players` and `w.foods` have
a row, a column and a level each. Foods are in reading order, and one that is gone has level 0.
"""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.envs.benchmarks import common, presets
from forge.envs.compiled.world import World
from forge.errors import UsageError

PIECE = np.dtype([("row", np.int64), ("column", np.int64), ("level", np.int64)])
MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0))
LOAD = 5
STRONGEST = 2
TRIES = 1000
"""To place all foods. On a crowded field some stay out."""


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

    preset = presets.LBF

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
        size, foods = common.whole("size", size, 3, 256), common.whole("foods", foods, 1, 256)
        players = common.whole("players", players, 2, 256)
        if 2 * players > size**2:
            raise UsageError(f"A field of {size}x{size} holds at most {size**2 // 2} players.")
        food, player = (
            [size - 1, size - 1, STRONGEST * min(players, 3)],
            [size - 1, size - 1, STRONGEST],
        )
        low, high = [-1, -1, 0] * (foods + players), food * foods + player * players
        seen = spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
        super().__init__([common.team_of(players, seen, spaces.Discrete(len(MOVES)))], worlds)
        self.declare(
            reset=reset,
            tick=tick,
            survey=survey,
            observe=observe,
            constants={
                "size": size,
                "sight": size if sight is None else common.whole("sight", sight, 1, 256),
                "coop": common.flag("coop", coop),
                "paper_levels": common.flag("paper_levels", paper_levels),
                "max_steps": common.whole("max_steps", max_steps, 1),
            },
            state={
                "players": np.full(players, -1, PIECE),
                "foods": np.zeros(foods, PIECE),
                "total": 0,
            },
            scratch={"wanted": np.zeros(players, np.int64)},
            global_state=len(low) + 1,
        )

    def render(self, world: int = 0) -> np.ndarray:
        """Foods are squares and players discs, each with a dot per level."""
        w = self.inspect(world)
        picture, foods = common.squared_paper(w.size, w.size), [f for f in w.foods if f.level]
        for food in foods:
            common.draw_square(picture, food.row, food.column, (118, 163, 110), 3)
        for player, colour in zip(w.players, itertools.cycle(common.AGENT_COLOURS)):
            common.draw_disc(picture, player.row, player.column, 0.45, colour)
        for piece in (*foods, *w.players):
            for turn in np.arange(piece.level) * 2 * np.pi / max(piece.level, 1):
                down, right = 0.22 * (piece.level > 1) * np.array([np.sin(turn), np.cos(turn)])
                common.draw_disc(picture, piece.row + down, piece.column + right, 0.08, common.INK)
        return picture
