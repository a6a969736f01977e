"""The rules of one tick.

`w.tiles` has a margin of stone as wide as an agent sees, so nothing here checks the map's edge.
Agents' rows and columns do not count that margin. The numbers of `Rules` are constants of `w`.
"""

import math
from typing import Any

import numpy as np

from forge.envs.survival.observe import BAND
from forge.survival_layout import FOREST, LAVA, MOVE_OFFSETS, SCRUB, STONE, WATER

BODY_FIELDS = ("age", "health", "food", "water", "row", "column", "damage", "frozen")
BODY = np.dtype([(name, np.int32) for name in BODY_FIELDS])
AGENT_FIELDS = (*BODY_FIELDS, "alive")
"""The columns of a saved state's `agents`."""
EVENT_FIELDS = ("attack_style", "attack_target", "died", "died_row", "died_column")
EVENT = np.dtype([(name, np.int32) for name in (*EVENT_FIELDS, "food_taken", "water_taken")])
"""What happened to a slot in the last tick."""

CAUSES = ("starved", "thirst", "lava", "killed")
STARVED, THIRST, BURNT, KILLED = range(4)
MOVE, STYLE, TARGET = range(3)
MELEE, RANGED, MAGE = range(1, 4)
NOBODY = -1
NO_EVENT = (0, NOBODY, 0, NOBODY, NOBODY, 0, 0)
UNMARKED = np.iinfo(np.int64).max


def reset(w: Any) -> None:
    """Empty the world, and give birth as at any tick."""
    for slot in range(w.agents):
        w.alive[slot], w.life[slot] = False, 0
    w.births = 0
    _give_birth(w)


def tick(w: Any) -> None:
    """The survival world's rule for a tick, which a variant's own `tick` calls.

    It plays attacks, moves, foraging, upkeep, deaths, regrowth and births.
    """
    # Whoever comes first in this draw wins a contested forest or a victim's last food.
    w.shuffle(w.order)
    for slot in range(w.agents):
        event = w.events[slot]
        event.attack_style = event.food_taken = event.water_taken = w.bodies[slot].damage = 0
        event.attack_target = NOBODY
    if w.forge_action.shape[1] > STYLE:
        _aim(w)
        _strike(w)
    _move_and_forage(w)
    _upkeep(w)
    _regrow(w)
    _give_birth(w)


def _aim(w: Any) -> None:
    """Record the attacks that will land, before any of them changes a health."""
    actions, bodies = w.forge_action, w.bodies
    if w.auto_target:
        _mark_weakest(w)
    for rank, slot in enumerate(w.order):
        body, style = bodies[slot], actions[slot, STYLE]
        if not w.alive[slot] or not MELEE <= style <= MAGE:
            continue
        reach = min(w.radius, (w.melee_range, w.ranged_range, w.mage_range)[style - 1])
        target = NOBODY
        if w.auto_target:
            target = _weakest_near(w, body.row, body.column, reach, (body.health << 32) + rank)
        elif 0 <= actions[slot, TARGET] < w.visible:
            target = w.seen[slot, actions[slot, TARGET]]
        if target != NOBODY:
            victim, event = bodies[target], w.events[slot]
            distance = max(abs(victim.row - body.row), abs(victim.column - body.column))
            if distance <= reach and victim.age >= w.immunity:
                event.attack_style, event.attack_target = style, target


def _mark_weakest(w: Any) -> None:
    """Beside the first agent that the survey filed on each tile, list the tile's two weakest,
    because one of them may be the attacker. A mark is a health, then a rank in `order`."""
    marks = w.marks
    for entry in range(w.agents):
        marks[entry, 0] = marks[entry, 1] = UNMARKED
    for rank, slot in enumerate(w.order):
        body = w.bodies[slot]
        if w.alive[slot] and body.age >= w.immunity:
            cell = (body.row + w.radius) // BAND * w.crowd.shape[1] + body.column + w.radius
            for entry in range(w.starts[cell], w.starts[cell + 1]):
                if w.filed[entry, 0] == body.row:
                    mark, weakest = (body.health << 32) + rank, marks[entry, 0]
                    marks[entry, 0] = min(mark, weakest)
                    marks[entry, 1] = min(marks[entry, 1], max(mark, weakest))
                    break


def _weakest_near(w: Any, row: int, column: int, reach: int, own_mark: int) -> int:
    marks, filed, top, weakest = w.marks, w.filed, row + w.radius - reach, UNMARKED
    for band in range(top // BAND, (top + 2 * reach) // BAND + 1):
        left = band * w.crowd.shape[1] + column + w.radius - reach
        for entry in range(w.starts[left], w.starts[left + 2 * reach + 1]):
            mark = marks[entry, int(marks[entry, 0] == own_mark)]
            weakest = min(weakest, mark | UNMARKED * (abs(filed[entry, 0] - row) > reach))
    return NOBODY if weakest == UNMARKED else w.order[weakest & 0xFFFFFFFF]


def _strike(w: Any) -> None:
    for slot in w.order:
        event = w.events[slot]
        if event.attack_target == NOBODY:
            continue
        victim, style = w.bodies[event.attack_target], event.attack_style
        damage = (w.melee_damage, w.ranged_damage, w.mage_damage)[style - 1]
        victim.damage += min(damage, victim.health)
        victim.health -= min(damage, victim.health)
        event.food_taken, event.water_taken = min(damage, victim.food), min(damage, victim.water)
        victim.food -= event.food_taken
        victim.water -= event.water_taken
        if style == MAGE:
            victim.frozen = w.freeze
    # Attacks are simultaneous, so loot arrives afterwards and cannot be stolen twice.
    for slot in range(w.agents):
        body, event = w.bodies[slot], w.events[slot]
        body.food = min(body.food + event.food_taken, w.max_food)
        body.water = min(body.water + event.water_taken, w.max_water)


def _move_and_forage(w: Any) -> None:
    """Move, eat and drink in one pass, since no move depends on another agent."""
    tiles, margin = w.tiles, w.radius
    for slot in w.order:
        body, move = w.bodies[slot], w.forge_action[slot, MOVE]
        if not w.alive[slot]:
            continue
        row, column = body.row + margin, body.column + margin
        if body.frozen:
            body.frozen -= 1
        elif body.health > 0 and 0 <= move < len(MOVE_OFFSETS):
            down, right = MOVE_OFFSETS[move]
            ahead = tiles[row + down, column + right]
            if ahead != WATER and ahead != STONE:
                row, column = row + down, column + right
        body.row, body.column = row - margin, column - margin
        if body.health <= 0:
            continue
        if tiles[row, column] == FOREST:
            tiles[row, column] = SCRUB
            body.food = min(body.food + w.forest_food, w.max_food)
        north, south = tiles[row - 1, column], tiles[row + 1, column]
        west, east = tiles[row, column - 1], tiles[row, column + 1]
        if (north == WATER) | (south == WATER) | (west == WATER) | (east == WATER):
            body.water = min(body.water + w.drink, w.max_water)
    # In a loop without branches, the processor waits for many of these at once.
    for slot, body in enumerate(w.bodies):
        w.visits[body.row, body.column] += w.alive[slot]


def _upkeep(w: Any) -> None:
    """Heal, consume and age; then record the deaths."""
    enough_food, enough_water = w.heal_above * w.max_food, w.heal_above * w.max_water
    info = w.info
    causes = (info.death_starved, info.death_thirst, info.death_lava, info.death_killed)
    for slot in range(w.agents):
        body, event, cause = w.bodies[slot], w.events[slot], NOBODY
        if not w.alive[slot]:
            pass
        elif body.health <= 0:
            cause = KILLED
        elif w.tiles[body.row + w.radius, body.column + w.radius] == LAVA:
            cause = BURNT
        else:
            if body.food > enough_food and body.water > enough_water:
                body.health = min(body.health + w.healing, w.max_health)
            body.food = max(body.food - w.hunger, 0)
            body.water = max(body.water - w.thirst, 0)
            body.health -= w.empty_damage * (int(body.food == 0) + int(body.water == 0))
            body.age = min(body.age + 1, 2**31 - 1)
            if body.health <= 0:
                cause = STARVED if body.food == 0 else THIRST

        event.died, event.died_row, event.died_column = cause != NOBODY, NOBODY, NOBODY
        if event.died:
            event.died_row, event.died_column = body.row, body.column
            w.reward[slot] += w.death_reward
            causes[cause][slot] = 1
            body.health = 0
            w.kill(slot)
        elif w.alive[slot]:
            w.reward[slot] += w.alive_reward


def _regrow(w: Any) -> None:
    """Turn scrub into forest. Geometric gaps have the odds of a draw per tile, in fewer draws."""
    if w.regrowth == 0:
        return
    scale, tile, tiles = 1 / math.log1p(-w.regrowth) if w.regrowth < 1 else 0.0, -1, w.tiles.flat
    while True:
        gap = scale * math.log(1 - w.random())
        if not gap < w.tiles.size - tile - 1:
            return
        tile += int(gap) + 1
        if tiles[tile] == SCRUB:
            tiles[tile] = FOREST


def _give_birth(w: Any) -> None:
    """Fill the free slots in a fresh order, which also breaks ties in observations."""
    w.shuffle(w.order)
    room = w.cap
    for slot in range(w.agents):
        room -= w.alive[slot]
    if w.births_per_tick:
        room = min(room, w.births_per_tick)
    for slot in w.order:
        if room > 0 and not w.alive[slot]:
            room -= 1
            body, place = w.bodies[slot], w.randrange(len(w.birthplaces))
            body.row, body.column = w.birthplaces[place, 0], w.birthplaces[place, 1]
            body.health, body.food, body.water = w.max_health, w.max_food, w.max_water
            body.age = body.damage = body.frozen = 0
            w.spawn(slot)
