"""The scripted forager, the baseline that learning is measured against."""

import numpy as np

from forge.errors import UsageError
from forge.kernels.jit import jit
from forge.spaces import Table
from forge.survival_layout import DRINK, FOOD, FOREST, MOVE_OFFSETS, MOVES, SCRUB, STYLES, WATER

STAY, UNREACHED = 0, -1


def forager(obs: Table, mask: np.ndarray, rng: np.random.Generator) -> Table:
    """The scripted baseline, which walks to the nearest food or water.

    It gives actions for a batch of observations [rows, ...] and masks [rows, logits]. It walks the
    shortest safe path in its view to a forest when food is not above water, and otherwise to a tile
    beside water. With no such path it takes a random safe step. It never attacks; the mask's width
    tells it which action space to answer in.
    """
    if "tiles" not in obs or "own" not in obs:
        raise UsageError("The forager plays only the survival world. Use random here.")
    tiles, own = np.ascontiguousarray(obs["tiles"], np.uint8), obs["own"]
    # Each agent tries the four directions in an order of its own, so that none is favoured.
    directions = 1 + rng.random((len(tiles), 4)).argsort(axis=1)
    moves = _first_steps(tiles, own[:, FOOD] <= own[:, DRINK], directions)
    if mask.shape[1] == len(MOVES):
        return {"action": moves}
    has_target = mask.shape[1] > len(MOVES) + len(STYLES)
    action = np.zeros((len(moves), 2 + has_target), np.int64)
    action[:, 0] = moves
    return {"action": action}


@jit
def _first_steps(tiles: np.ndarray, hungry: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Search each view [rows, V, V] breadth first from its centre, and give the moves [rows]."""
    view = tiles.shape[1]
    moves = np.zeros(len(tiles), np.int64)
    first_step = np.empty((view, view), np.int8)
    queue = np.empty((view * view, 2), np.int64)
    for agent in range(len(tiles)):
        first_step[:] = UNREACHED
        first_step[view // 2, view // 2] = STAY
        queue[0] = view // 2
        head, tail, found = 0, 1, False
        while head < tail and not found:
            row, column = queue[head, 0], queue[head, 1]
            step = first_step[row, column]
            found = hungry[agent] and tiles[agent, row, column] == FOREST
            for turn in range(4):
                move = directions[agent, turn]
                to_row, to_column = row + MOVE_OFFSETS[move][0], column + MOVE_OFFSETS[move][1]
                if not (0 <= to_row < view and 0 <= to_column < view):
                    continue
                material = tiles[agent, to_row, to_column]
                found |= material == WATER and not hungry[agent]
                if material <= SCRUB and first_step[to_row, to_column] == UNREACHED:
                    first_step[to_row, to_column] = move if step == STAY else step
                    queue[tail, 0], queue[tail, 1] = to_row, to_column
                    tail += 1
            head += 1
        # Without a goal, the first neighbour that was queued is a random safe step.
        goal = head - 1 if found else min(1, tail - 1)
        moves[agent] = first_step[queue[goal, 0], queue[goal, 1]]
    return moves
