"""The rules of one tick, compiled.

`tiles` has a margin of stone as wide as an agent sees, so nothing here checks the map's edge.
Agents' rows and columns do not count that margin. `rules` is a record from `Rules._as_record`.
"""

import math
from typing import Any

import numpy as np

from forge.jit import jit
from forge.survival_layout import FOREST, LAVA, MOVE_OFFSETS, SCRUB, STONE, WATER

AGENT_FIELDS = ("age", "health", "food", "water", "row", "column", "damage", "frozen", "alive")
AGENT = np.dtype([(name, np.int32) for name in AGENT_FIELDS])
EVENT_FIELDS = ("attack_style", "attack_target", "died", "died_row", "died_column")
EVENT = np.dtype([(name, np.int32) for name in (*EVENT_FIELDS, "food_taken", "water_taken")])
"""What happened to a slot in the last tick."""
COUNTERS = np.dtype([("generator", np.uint64), ("births", np.int64), ("cap", np.int64)])

CAUSES = ("starved", "thirst", "lava", "killed")
STARVED, THIRST, BURNT, KILLED = range(4)
MOVE, STYLE, TARGET = range(3)
MELEE, RANGED, MAGE = range(1, 4)
NOBODY = -1
UNMARKED = np.iinfo(np.int64).max


@jit
def advance(
    rule_record: np.ndarray,
    actions: np.ndarray,  # [worlds, agents, branches]
    tiles: np.ndarray,  # [worlds, height + 2 margins, width + 2 margins]
    agents: np.ndarray,  # AGENT [worlds, agents]
    life: np.ndarray,  # [worlds, agents]
    orders: np.ndarray,  # [worlds, agents], each a permutation of the slots
    counters: np.ndarray,  # COUNTERS [worlds]
    ring: np.ndarray,  # [tiles, 2]
    seen: np.ndarray,  # [worlds, agents, visible], the slot behind each row of `others`
    marks: np.ndarray,  # [*tiles.shape[1:], 2], UNMARKED between calls
    events: np.ndarray,  # EVENT [worlds, agents]
    visits: np.ndarray,  # [worlds, height, width]
    reward: np.ndarray,  # [slots], as are `terminated` and each of `causes`
    terminated: np.ndarray,
    causes: tuple[np.ndarray, ...],
) -> None:
    """Play one tick in every world."""
    rules = rule_record[0]
    for world in range(len(agents)):
        here, order, counter, happened = (
            agents[world],
            orders[world],
            counters[world],
            events[world],
        )
        # Whoever comes first in this draw wins a contested forest or a victim's last food.
        _shuffle(order, counter)
        for slot in range(len(here)):
            event = happened[slot]
            event.attack_style = event.food_taken = event.water_taken = here[slot].damage = 0
            event.attack_target = NOBODY
        if actions.shape[2] > STYLE:
            _aim(rules, actions[world], here, order, seen[world], marks, happened)
            _strike(rules, here, order, happened)
        _move_and_forage(rules, actions[world], tiles[world], here, order, visits[world])
        _upkeep(rules, tiles[world], here, happened, world * len(here), reward, terminated, causes)
        _regrow(rules, tiles[world].reshape(-1), counter)
        give_birth(rules, here, life[world], order, counter, ring)


@jit
def _aim(
    rules: Any,
    actions: np.ndarray,
    agents: np.ndarray,
    order: np.ndarray,
    seen: np.ndarray,
    marks: np.ndarray,
    events: np.ndarray,
) -> None:
    """Record the attacks that will land, before any of them changes a health."""
    margin = rules.radius
    if rules.auto_target:
        # Each tile lists its two weakest agents, because one of them may be the attacker.
        for rank, slot in enumerate(order):
            agent = agents[slot]
            if agent.alive and agent.age >= rules.immunity:
                row, column = agent.row + margin, agent.column + margin
                mark, weakest = (agent.health << 32) + rank, marks[row, column, 0]
                marks[row, column, 0] = min(mark, weakest)
                marks[row, column, 1] = min(marks[row, column, 1], max(mark, weakest))

    for rank, slot in enumerate(order):
        agent, style = agents[slot], actions[slot, STYLE]
        if not agent.alive or not MELEE <= style <= MAGE:
            continue
        reach = min(margin, (rules.melee_range, rules.ranged_range, rules.mage_range)[style - 1])
        target = NOBODY
        if rules.auto_target:
            own_mark, weakest = (agent.health << 32) + rank, UNMARKED
            for row in range(agent.row + margin - reach, agent.row + margin + reach + 1):
                for column in range(
                    agent.column + margin - reach, agent.column + margin + reach + 1
                ):
                    mark = marks[row, column, 0]
                    weakest = min(weakest, marks[row, column, 1] if mark == own_mark else mark)
            if weakest != UNMARKED:
                target = order[weakest & 0xFFFFFFFF]
        elif 0 <= actions[slot, TARGET] < rules.visible:
            target = seen[slot, actions[slot, TARGET]]
        if target != NOBODY:
            victim = agents[target]
            distance = max(abs(victim.row - agent.row), abs(victim.column - agent.column))
            if distance <= reach and victim.age >= rules.immunity:
                events[slot].attack_style, events[slot].attack_target = style, target

    if rules.auto_target:
        for agent in agents:
            marks[agent.row + margin, agent.column + margin, 0] = UNMARKED
            marks[agent.row + margin, agent.column + margin, 1] = UNMARKED


@jit
def _strike(rules: Any, agents: np.ndarray, order: np.ndarray, events: np.ndarray) -> None:
    for slot in order:
        event = events[slot]
        if event.attack_target == NOBODY:
            continue
        victim, style = agents[event.attack_target], event.attack_style
        damage = (rules.melee_damage, rules.ranged_damage, rules.mage_damage)[style - 1]
        victim.damage += min(damage, victim.health)
        victim.health -= min(damage, victim.health)
        event.food_taken, event.water_taken = min(damage, victim.food), min(damage, victim.water)
        victim.food -= event.food_taken
        victim.water -= event.water_taken
        if style == MAGE:
            victim.frozen = rules.freeze
    # Attacks are simultaneous, so loot arrives afterwards and cannot be stolen twice.
    for slot in range(len(agents)):
        agent, event = agents[slot], events[slot]
        agent.food = min(agent.food + event.food_taken, rules.max_food)
        agent.water = min(agent.water + event.water_taken, rules.max_water)


@jit
def _move_and_forage(
    rules: Any,
    actions: np.ndarray,
    tiles: np.ndarray,
    agents: np.ndarray,
    order: np.ndarray,
    visits: np.ndarray,
) -> None:
    """One pass does both, since no move depends on another agent or on what it eats."""
    margin = rules.radius
    for slot in order:
        agent, move = agents[slot], actions[slot, MOVE]
        if not agent.alive:
            continue
        row, column = agent.row + margin, agent.column + margin
        if agent.frozen:
            agent.frozen -= 1
        elif agent.health > 0 and 0 <= move < len(MOVE_OFFSETS):
            down, right = MOVE_OFFSETS[move]
            ahead = tiles[row + down, column + right]
            if ahead != WATER and ahead != STONE:
                row, column = row + down, column + right
        agent.row, agent.column = row - margin, column - margin
        visits[agent.row, agent.column] += 1
        if agent.health <= 0:
            continue
        if tiles[row, column] == FOREST:
            tiles[row, column] = SCRUB
            agent.food = min(agent.food + rules.forest_food, rules.max_food)
        north, south = tiles[row - 1, column], tiles[row + 1, column]
        west, east = tiles[row, column - 1], tiles[row, column + 1]
        if (north == WATER) | (south == WATER) | (west == WATER) | (east == WATER):
            agent.water = min(agent.water + rules.drink, rules.max_water)


@jit
def _upkeep(
    rules: Any,
    tiles: np.ndarray,
    agents: np.ndarray,
    events: np.ndarray,
    first_slot: int,
    reward: np.ndarray,
    terminated: np.ndarray,
    causes: tuple[np.ndarray, ...],
) -> None:
    """Heal, consume and age; then record the deaths."""
    margin = rules.radius
    enough_food, enough_water = (
        rules.heal_above * rules.max_food,
        rules.heal_above * rules.max_water,
    )
    for flags in causes:
        flags[first_slot : first_slot + len(agents)] = 0
    for slot in range(len(agents)):
        agent, event, cause = agents[slot], events[slot], NOBODY
        if not agent.alive:
            pass
        elif agent.health <= 0:
            cause = KILLED
        elif tiles[agent.row + margin, agent.column + margin] == LAVA:
            cause = BURNT
        else:
            if agent.food > enough_food and agent.water > enough_water:
                agent.health = min(agent.health + rules.healing, rules.max_health)
            agent.food = max(agent.food - rules.hunger, 0)
            agent.water = max(agent.water - rules.thirst, 0)
            agent.health -= rules.empty_damage * (int(agent.food == 0) + int(agent.water == 0))
            agent.age = min(agent.age + 1, 2**31 - 1)
            if agent.health <= 0:
                cause = STARVED if agent.food == 0 else THIRST

        event.died = terminated[first_slot + slot] = cause != NOBODY
        event.died_row = event.died_column = NOBODY
        reward[first_slot + slot] = rules.alive_reward if agent.alive else 0
        if event.died:
            event.died_row, event.died_column = agent.row, agent.column
            reward[first_slot + slot] = rules.death_reward
            causes[cause][first_slot + slot] = 1
            agent.alive = agent.health = 0


@jit
def _regrow(rules: Any, tiles: np.ndarray, counter: Any) -> None:
    """Jump from one lucky tile to the next: the same odds as a draw per tile, in fewer draws."""
    if rules.regrowth == 0:
        return
    scale, tile = 1 / math.log1p(-rules.regrowth), -1
    while True:
        gap = scale * math.log(1 - _uniform(counter))
        if not gap < len(tiles) - tile - 1:
            return
        tile += int(gap) + 1
        if tiles[tile] == SCRUB:
            tiles[tile] = FOREST


@jit
def give_birth(
    rules: Any,
    agents: np.ndarray,
    life: np.ndarray,
    order: np.ndarray,
    counter: Any,
    ring: np.ndarray,
) -> None:
    """Fill one world's free slots in a fresh order, which also breaks ties in observations."""
    _shuffle(order, counter)
    room = counter.cap
    for agent in agents:
        room -= agent.alive
    if rules.births_per_tick:
        room = min(room, rules.births_per_tick)
    for slot in order:
        agent = agents[slot]
        if room > 0 and not agent.alive:
            room -= 1
            place = int(_uniform(counter) * len(ring))
            agent.row, agent.column = ring[place, 0], ring[place, 1]
            agent.health, agent.food, agent.water = (
                rules.max_health,
                rules.max_food,
                rules.max_water,
            )
            agent.age = agent.damage = agent.frozen = 0
            agent.alive = 1
            counter.births += 1
            life[slot] = counter.births


@jit
def _shuffle(order: np.ndarray, counter: Any) -> None:
    for last in range(len(order) - 1, 0, -1):
        other = int(_uniform(counter) * (last + 1))
        order[last], order[other] = order[other], order[last]


@jit
def _uniform(counter: Any) -> float:
    """The world's next number in [0, 1), by SplitMix64, whose whole state is one integer."""
    counter.generator += np.uint64(0x9E3779B97F4A7C15)
    bits = counter.generator
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
