"""Passes along lives. Row i of a rollout is followed in its life by row `following[i]` > i."""

import numpy as np

from forge.kernels.jit import jit

NOTHING = -1


@jit
def advantages(
    reward: np.ndarray,
    value: np.ndarray,
    following: np.ndarray,
    closed: np.ndarray,
    weight: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE per life; with `weight` = min(1, importance ratio) it is V-trace. All arrays are [N].

    A closed row with nothing following ended its life. A row that is not closed is a last
    observation, whose value bootstraps the row before it.
    """
    result = np.zeros(len(reward), np.float32)
    for row in range(len(reward) - 1, -1, -1):
        if closed[row]:
            after = following[row]
            future = 0.0 if after == NOTHING else value[after] + gae_lambda * result[after]
            result[row] = weight[row] * (reward[row] + gamma * future - value[row])
    return result


@jit
def discounted_sums(
    reward: np.ndarray, earlier: np.ndarray, following: np.ndarray, gamma: float
) -> None:
    """Fill `earlier` [N], each life's discounted sum of rewards before a row, from first rows."""
    for row in range(len(reward)):
        if following[row] != NOTHING:
            earlier[following[row]] = gamma * (earlier[row] + reward[row])


@jit
def leading_to(marked: np.ndarray, following: np.ndarray) -> np.ndarray:
    """The marked rows [N] and all earlier rows of their lives."""
    result = marked.copy()
    for row in range(len(marked) - 1, -1, -1):
        if following[row] != NOTHING and result[following[row]]:
            result[row] = True
    return result


@jit
def sequences(chosen: np.ndarray, following: np.ndarray, length: int) -> np.ndarray:
    """Cut the chosen rows [N] into runs along lives: [runs, <= length], padded with NOTHING."""
    taken = np.zeros(len(chosen), np.bool_)
    # The padding goes no further than the longest run, however large `length` is.
    ahead = np.zeros(len(chosen), np.int64)
    for row in range(len(chosen) - 1, -1, -1):
        if chosen[row]:
            ahead[row] = 1 + (0 if following[row] == NOTHING else ahead[following[row]])
    length = min(length, max(1, ahead.max() if len(ahead) else 0))
    runs = []
    for first in range(len(chosen)):
        if chosen[first] and not taken[first]:
            run = np.full(length, NOTHING, np.int64)
            row, step = first, 0
            while step < length and row != NOTHING and chosen[row]:
                run[step], taken[row] = row, True
                row, step = following[row], step + 1
            runs.append(run)
    result = np.empty((len(runs), length), np.int64)
    for index, run in enumerate(runs):
        result[index] = run
    return result
