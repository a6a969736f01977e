"""Observations and masks. They depend on the state alone and draw no random number.

Most of the world's time is spent here, and it grows with the agents, not with their square.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from forge import survival_layout as layout
from forge.envs.survival.rules import Rules
from forge.survival_layout import MOVE_OFFSETS, OWN_COLUMNS, STONE, WATER

MOST_CROWDED = 255
BAND = 8
"""Agents are filed by column within bands of this many rows, so a view is a few runs of a list."""
FIRST_TARGET = len(layout.MOVES) + len(layout.STYLES)


def observation_space(rules: Rules) -> spaces.Dict:
    """One agent's space. It ignores the number of agents, so a policy plays in any crowd."""
    height, width = rules.shape
    radius, square = rules.radius, (rules.view, rules.view)
    stores = [rules.max_health, rules.max_food, rules.max_water]
    own = [rules.max_shown_age, *stores, height - 1, width - 1, rules.max_health, rules.freeze]
    # No bound is zero, because policies divide by them.
    high = np.maximum([*own, radius, radius, 1, 1], 1).astype(np.int16)
    low = np.zeros_like(high)
    low[[layout.ROW_OFFSET, layout.COLUMN_OFFSET]] = -radius
    rows = (rules.visible, 1)
    return spaces.Dict(
        tiles=spaces.Box(0, len(layout.MATERIALS) - 1, square, np.uint8),
        crowd=spaces.Box(0, MOST_CROWDED, square, np.uint8),
        own=spaces.Box(low[:OWN_COLUMNS], high[:OWN_COLUMNS], dtype=np.int16),
        others=spaces.Box(np.tile(low, rows), np.tile(high, rows), dtype=np.int16),
    )


def scratch(rules: Rules, agents: int) -> dict[str, Any]:
    """What `survey` leaves for `observe`, and `seen`: the slot behind each row of `others`."""
    height, width = (side + rules.view - 1 for side in rules.shape)
    return {
        "crowd": np.zeros((height, width), np.uint8),
        "starts": np.zeros((height // BAND + 1) * width + 2, np.uint32),
        "filed": np.zeros((agents, 3), np.int32),
        "listed": np.zeros(agents, np.uint32),
        "rank": np.zeros(agents, np.int32),
        "seen": np.zeros((agents, rules.visible), np.int32),
    }


def survey(w: Any) -> None:
    """Write every agent's `own`, which its neighbours copy, and file the agents by place."""
    for slot in range(w.agents):
        body, own = w.bodies[slot], w.obs.own[slot]
        if w.alive[slot]:
            own[layout.AGE] = min(body.age, w.max_shown_age)
            own[layout.HEALTH] = body.health
            own[layout.FOOD], own[layout.DRINK] = body.food, body.water
            own[layout.ROW], own[layout.COLUMN] = body.row, body.column
            own[layout.DAMAGE], own[layout.FROZEN] = body.damage, body.frozen
    _file_agents(w)


def _file_agents(w: Any) -> None:
    """Count the agents on each tile, and sort them by band and column.

    `filed[starts[band * width + column]]` is the first there, as row, column and rank in `order`.
    """
    crowd, starts, filed, radius = w.crowd, w.starts, w.filed, w.radius
    for entry in range(w.agents):  # the last survey's
        crowd[filed[entry, 0] + radius, filed[entry, 1] + radius] = 0
    for cell in range(len(starts)):
        starts[cell] = 0
    width, count = crowd.shape[1], 0
    for rank, slot in enumerate(w.order):
        w.rank[slot] = rank
        if w.alive[slot]:
            row, column = w.bodies[slot].row + radius, w.bodies[slot].column + radius
            # Later agents of a pile are nobody's nearest, so a pile costs no more than a few.
            if crowd[row, column] <= w.visible:
                starts[row // BAND * width + column + 2] += 1
                w.listed[count] = rank
                count += 1
            crowd[row, column] = min(crowd[row, column] + 1, MOST_CROWDED)
    total = 0
    for cell in range(len(starts)):
        total += starts[cell]
        starts[cell] = total
    for entry in range(count):
        rank = w.listed[entry]
        body = w.bodies[w.order[rank]]
        cell = (body.row + radius) // BAND * width + body.column + radius + 1
        place = starts[cell]
        filed[place, 0], filed[place, 1], filed[place, 2] = body.row, body.column, rank
        starts[cell] += 1


def observe(w: Any, slot: int) -> None:
    """The survival world's rule for an observation, which a variant's own `observe` calls.

    It writes one agent's `tiles`, `crowd`, `others` and mask, after the survey.
    """
    body, alive, seen = w.bodies[slot], w.alive[slot], w.seen
    row, column = body.row + w.radius, body.column + w.radius
    _find_nearest(w, slot)
    # Staying, the styles and the first target are always legal, and are never written.
    for move in range(1, len(MOVE_OFFSETS)):
        down, right = MOVE_OFFSETS[move]
        ahead = w.tiles[row + down, column + right]
        w.mask[slot, move] = alive & (ahead != WATER) & (ahead != STONE)
    for place in range(1, min(w.mask.shape[1] - FIRST_TARGET, w.visible)):
        w.mask[slot, FIRST_TARGET + place] = seen[slot, place] >= 0
    if not alive:
        return
    w.window(w.obs.tiles[slot], w.tiles, row, column)
    w.window(w.obs.crowd[slot], w.crowd, row, column)
    own, others, team = w.obs.own, w.obs.others[slot], w.team
    for place, other in enumerate(seen[slot]):
        if other < 0:
            break
        # All is read before anything is written, so that the compiler moves it in one piece.
        its, shown = own[other], others[place]
        copied = its[0], its[1], its[2], its[3], its[4], its[5], its[6], its[7]
        for index in range(OWN_COLUMNS):
            shown[index] = copied[index]
        shown[layout.ROW_OFFSET] = its[layout.ROW] - body.row
        shown[layout.COLUMN_OFFSET] = its[layout.COLUMN] - body.column
        shown[layout.ALLY] = team[other] == team[slot]
        shown[layout.PRESENT] = 1


def _find_nearest(w: Any, slot: int) -> None:
    """Fill `seen[slot]` with slots by Chebyshev distance, then by `order`, and then with -1."""
    starts, filed, view, width = w.starts, w.filed, 2 * w.radius + 1, w.crowd.shape[1]
    row, column, own_rank = w.bodies[slot].row, w.bodies[slot].column, w.rank[slot]
    far = (w.radius + 1) << 32  # a key is a distance, then a rank
    bands = range(row // BAND, (row + view - 1) // BAND + 1 if w.alive[slot] else 0)
    last_key, seen, order = -1, w.seen[slot], w.order
    # Eight at a time, because a tuple of fixed length lives in registers.
    for first in range(0, w.visible, 8):
        blank = float(far)
        nearest: tuple[float, ...] = (blank, blank, blank, blank, blank, blank, blank, blank)
        for band in bands:
            left = np.uint64(band * width + column)
            for entry in range(starts[left], starts[left + np.uint64(view)]):
                distance = max(abs(filed[entry, 0] - row), abs(filed[entry, 1] - column))
                key = (distance << 32) + filed[entry, 2]
                skip = (key <= last_key) | (filed[entry, 2] == own_rank)
                nearest = _insert(nearest, float(key + skip * far))
        last_key = int(nearest[7])
        for place in range(8):
            key = int(nearest[place])
            if first + place < len(seen):  # -1 by arithmetic, since a branch would be a toss-up
                seen[np.uint64(first + place)] = order[key & 0xFFFFFFFF] | -int(key >= far)


def _insert(keys: tuple[float, ...], key: float) -> tuple[float, ...]:
    """The least 8 of 8 sorted keys and one more.

    Floats, because their comparisons compile without branches for the CPU to mispredict.
    """
    return (
        keys[0] if keys[0] < key else key,
        _clip(key, keys[0], keys[1]),
        _clip(key, keys[1], keys[2]),
        _clip(key, keys[2], keys[3]),
        _clip(key, keys[3], keys[4]),
        _clip(key, keys[4], keys[5]),
        _clip(key, keys[5], keys[6]),
        _clip(key, keys[6], keys[7]),
    )


def _clip(value: float, low: float, high: float) -> float:
    raised = low if low > value else value
    return high if high < raised else raised
