"""Observations and masks, compiled. They depend on the state alone and draw no random number.

Most of the world's time is spent here, and it grows with the agents, not with their square.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from forge import survival_layout as layout
from forge.envs.survival.rules import Rules
from forge.jit import jit
from forge.survival_layout import MOVE_OFFSETS, OTHER_COLUMNS, OWN_COLUMNS, STONE, WATER

MOST_CROWDED = 255
BAND = 8
"""Agents are filed by column within bands of this many rows, so a view is a few runs of a list."""
FIRST_TARGET = len(layout.MOVES) + len(layout.STYLES)


def observation_space(rules: Rules) -> spaces.Dict:
    """The same for any number of agents, so that a policy can play in any crowd."""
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


def scratch(rules: Rules, agents: int) -> tuple[np.ndarray, ...]:
    """Working memory for `observe`: crowd, starts, filed and listed."""
    height, width = (side + rules.view - 1 for side in rules.shape)
    return (
        np.zeros((height, width), np.uint8),
        np.zeros((height // BAND + 1) * width + 2, np.uint32),
        np.zeros((agents, 3), np.int32),
        np.zeros(agents, np.uint32),
    )


@jit
def observe(
    rule_record: np.ndarray,
    first_world: int,
    stop_world: int,
    tiles: np.ndarray,  # [worlds, height + 2 margins, width + 2 margins]
    agents: np.ndarray,  # AGENT [worlds, agents]
    orders: np.ndarray,  # [worlds, agents]; of equally near agents the earlier is shown
    team: np.ndarray,  # [slots]
    memory: tuple[np.ndarray, ...],  # from `scratch`
    seen: np.ndarray,  # [worlds, agents, visible], the slot behind each row of `others`
    obs: tuple[np.ndarray, ...],  # tiles, crowd, own and others, each [slots, ...]
    masks: np.ndarray,  # [slots, logits]
    alive: np.ndarray,  # [slots], as is `acts`
    acts: np.ndarray,
) -> None:
    """Write `seen` and all that follows it, for a range of worlds."""
    rules = rule_record[0]
    crowd, starts, filed, listed = memory
    tile_views, crowd_views, own, others = obs
    radius = rules.radius
    for world in range(first_world, stop_world):
        here, order = agents[world], orders[world]
        rows = slice(world * len(here), (world + 1) * len(here))
        for slot in range(len(here)):
            alive[rows.start + slot] = acts[rows.start + slot] = here[slot].alive != 0
        _file_agents(rules, here, order, crowd, starts, filed, listed)
        _find_nearest(rules, here, order, crowd.shape[1], starts, filed, seen[world])
        _write_views(here, tiles[world], tile_views[rows])
        _write_views(here, crowd, crowd_views[rows])
        _write_own(rules, here, own[rows])
        _write_others(here, team, seen[world], own[rows], others[rows])
        _write_masks(radius, here, tiles[world], seen[world], masks[rows])
        for agent in here:
            crowd[agent.row + radius, agent.column + radius] = 0


@jit
def _file_agents(
    rules: Any,
    agents: np.ndarray,
    order: np.ndarray,
    crowd: np.ndarray,
    starts: np.ndarray,
    filed: np.ndarray,
    listed: np.ndarray,
) -> None:
    """Count the agents on each tile, and sort them by band and column.

    `filed[starts[band * width + column]]` is the first there, as row, column and rank in `order`.
    """
    radius, width, count = rules.radius, crowd.shape[1], 0
    starts[:] = 0
    for rank, slot in enumerate(order):
        agent = agents[slot]
        if agent.alive:
            row, column = agent.row + radius, agent.column + radius
            # Later agents of a pile are nobody's nearest, so a pile costs no more than a few.
            if crowd[row, column] <= rules.visible:
                starts[row // BAND * width + column + 2] += 1
                listed[count] = rank
                count += 1
            crowd[row, column] = min(crowd[row, column] + 1, MOST_CROWDED)
    total = 0
    for cell in range(len(starts)):
        total += starts[cell]
        starts[cell] = total
    for rank in listed[:count]:
        agent = agents[order[rank]]
        cell = (agent.row + radius) // BAND * width + agent.column + radius + 1
        place = starts[cell]
        filed[place, 0], filed[place, 1], filed[place, 2] = agent.row, agent.column, rank
        starts[cell] += 1


@jit
def _find_nearest(
    rules: Any,
    agents: np.ndarray,
    order: np.ndarray,
    width: int,
    starts: np.ndarray,
    filed: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Fill `seen` [agents, visible] with slots by Chebyshev distance, then with -1."""
    view, visible = 2 * rules.radius + 1, seen.shape[1]
    far = (rules.radius + 1) << 32  # a key is a distance, then a rank
    for own_rank, slot in enumerate(order):
        agent = agents[slot]
        row, column = agent.row, agent.column
        bands = range(row // BAND, (row + view - 1) // BAND + 1 if agent.alive else 0)
        last_key = -1
        # Eight at a time, because a tuple of fixed length lives in the CPU's registers.
        for first in range(0, visible, 8):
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
            for place in range(min(8, visible - first)):
                key = int(nearest[place])
                other = order[key & 0xFFFFFFFF]
                seen[slot, first + place] = other if key < far else -1


@jit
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


@jit
def _clip(value: float, low: float, high: float) -> float:
    raised = low if low > value else value
    return high if high < raised else raised


def _define_copy_word(typing_context: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Copy 8 bytes between flat indices of contiguous arrays, as one unaligned load and store."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [
            builder.gep(context.make_array(kind)(context, builder, array).data, [index])
            for kind, array, index in ((target, *values[:2]), (source, *values[2:]))
        ]
        length = context.get_constant(types.intp, 8)
        cgutils.raw_memcpy(builder, pointers[0], pointers[1], length, 1)

    return types.void(target, types.intp, source, types.intp), emit


_copy_word: Any = intrinsic(_define_copy_word)


@jit
def _write_views(agents: np.ndarray, grid: np.ndarray, views: np.ndarray) -> None:
    """Cut each agent's square out of `grid`, whose margin makes its position the corner."""
    view, width = views.shape[1], grid.shape[1]
    for slot in range(len(agents)):
        agent = agents[slot]
        if not agent.alive:
            views[slot] = 0
        elif view < 8:
            for row in range(view):
                for column in range(view):
                    views[slot, row, column] = grid[agent.row + row, agent.column + column]
        else:
            at, start = slot * view * view, agent.row * width + agent.column
            for stripe in range(0, view, 8):
                left = min(stripe, view - 8)  # the last stripe overlaps rather than overruns
                for row in range(view):
                    _copy_word(views, at + row * view + left, grid, start + row * width + left)


@jit
def _write_own(rules: Any, agents: np.ndarray, own: np.ndarray) -> None:
    for slot in range(len(agents)):
        agent = agents[slot]
        own[slot, layout.AGE] = min(agent.age, rules.max_shown_age)
        own[slot, layout.HEALTH] = agent.health
        own[slot, layout.FOOD] = agent.food
        own[slot, layout.DRINK] = agent.water
        own[slot, layout.ROW] = agent.row
        own[slot, layout.COLUMN] = agent.column
        own[slot, layout.DAMAGE] = agent.damage
        own[slot, layout.FROZEN] = agent.frozen
        if not agent.alive:
            own[slot] = 0


@jit
def _write_others(
    agents: np.ndarray, team: np.ndarray, seen: np.ndarray, own: np.ndarray, others: np.ndarray
) -> None:
    visible, flat = seen.shape[1], others.reshape(-1)
    for index in range(len(flat)):
        flat[index] = 0
    for slot in range(len(agents)):
        agent = agents[slot]
        for place in range(visible):
            other = seen[slot, place]
            if other < 0:
                break
            at = (slot * visible + place) * OTHER_COLUMNS
            for column in range(0, OWN_COLUMNS, 4):
                _copy_word(others, at + column, own, other * OWN_COLUMNS + column)
            others[slot, place, layout.ROW_OFFSET] = agents[other].row - agent.row
            others[slot, place, layout.COLUMN_OFFSET] = agents[other].column - agent.column
            others[slot, place, layout.ALLY] = team[other] == team[slot]
            others[slot, place, layout.PRESENT] = 1


@jit
def _write_masks(
    radius: int, agents: np.ndarray, tiles: np.ndarray, seen: np.ndarray, masks: np.ndarray
) -> None:
    """Staying, the styles and the first target are always legal, and are never written."""
    for slot in range(len(agents)):
        agent = agents[slot]
        for move in range(1, len(MOVE_OFFSETS)):
            down, right = MOVE_OFFSETS[move]
            ahead = tiles[agent.row + radius + down, agent.column + radius + right]
            masks[slot, move] = (agent.alive != 0) & (ahead != WATER) & (ahead != STONE)
        for place in range(1, masks.shape[1] - FIRST_TARGET):
            masks[slot, FIRST_TARGET + place] = seen[slot, place] >= 0
