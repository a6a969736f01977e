"""OvercookedV2 (Gessler et al., 2025), by the rules of JaxMARL 0.2.0, with the classic layouts.

Cooks put three ingredients into a pot, wait, and take the soup to a goal on a plate. An *item* is
what a hand, a counter or a pot holds, as bits: PLATE, COOKED, then two that count each ingredient.
"""

import collections
import functools
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.config.preset import Preset
from forge.envs.compiled.world import World
from forge.envs.scenes.scene import Bar, Look, Scene
from forge.errors import UsageError
from forge.games.common import drawing, kitchens, setup
from forge.games.common.kitchens import BUTTON, COUNTER, FLOOR, GOAL, INDICATOR, PILE, PLATES, POT

COOK = np.dtype([(name, np.int64) for name in ("row", "column", "facing", "held")])
PLAN = np.dtype([(name, np.int64) for name in ("row", "column", "waits")])
"""The cell that a cook wants, and whether it stays where it is after all."""
RIGHT, DOWN, LEFT, UP, STAY, INTERACT = range(6)
STEPS = ((-1, 0), (1, 0), (0, 1), (0, -1))
"""By `facing`."""
FACING_AFTER = (2, 1, 3, 0)
"""By action."""
NOTHING, PLATE, COOKED, INGREDIENT = 0, 1, 2, 4
COOKING_TICKS, BUTTON_TICKS = 20, 10
SOUP_REWARD, BUTTON_COST = 20, 5
_FOR_FILLING, _FOR_STARTING, _FOR_PLATE, _FOR_SOUP = 3, 5, 3, 5
"""Shaping for the steps towards the right soup."""

_Q_LEARNING = {"gae_lambda": 0.85, "softness": 0.03, "correct_traces": False}
PRESET = Preset(
    settings=setup.PPO
    | {
        "envs": 256,
        "horizon": 16,
        "stagger": 400,
        "hidden": 32,
        "activation": "relu",
        "lr": 6e-3,
        "anneal_steps": 8_000_000,
        "shaping_steps": 4_000_000,
        "gae_lambda": 0.9,
        "entropy": 0.1,
        "final_entropy_share": 0.2,
        "filter_observations": True,  # a soup is rarely seen, and would be drowned out
    },
    by_algorithm=setup.for_replayed_q(setup.REPLAY | _Q_LEARNING)
    | {
        "happo": {"epochs": 1, "minibatches": 4},
        "mat": {"lr": 6e-3},
        "pqn": {"envs": 128, "epochs": 1, "minibatches": 4} | _Q_LEARNING,
        "maddpg": setup.SHARED_MADDPG | {"gae_lambda": 0.85},
    },
    by_budget=setup.SCHEDULES,
    pictures=drawing.first_frame,
)


def read_name(name: str) -> functools.partial:
    """The world of a layout's name or file. With neither, the keyword `layout` decides."""
    if not name:
        return functools.partial(Overcooked)
    is_path = any(sign in name for sign in "./\\")
    return functools.partial(Overcooked, layout=Path(name) if is_path else name.lower())


def short_name(name: str) -> str:
    """Without a file's folder and suffix."""
    return f"overcooked:{Path(name).stem}" if name else "overcooked"


def reset(w: Any) -> None:
    for station in w.stations:
        w.items[station[0], station[1]] = w.timers[station[0], station[1]] = 0
    for agent, cook in enumerate(w.cooks):
        cook.row, cook.column = w.starts[agent, 0], w.starts[agent, 1]
        cook.facing, cook.held = 0, NOTHING
        _permute(w, w.channels[agent])
    w.recipe, w.delivered = _any_recipe(w), False
    if w.random_agent_positions or w.random_reset:
        _scatter_cooks(w)
    if w.random_reset:
        _scatter_items(w)


def _permute(w: Any, channels: np.ndarray) -> None:
    """Draw the channel in which one agent sees each ingredient."""
    for ingredient in range(len(channels)):
        channels[ingredient] = ingredient
    for last in range(1, len(w.permuted)):
        one, other = w.permuted[last], w.permuted[w.randrange(last + 1)]
        channels[one], channels[other] = channels[other], channels[one]


def _any_recipe(w: Any) -> int:
    return w.recipes[w.randrange(len(w.recipes))]


def _any_ingredient(w: Any) -> int:
    return INGREDIENT << 2 * w.randrange(w.ingredients)


def _scatter_cooks(w: Any) -> None:
    """Each goes to a free cell of its own room."""
    for agent, cook in enumerate(w.cooks):
        room, is_free = w.rooms[cook.row, cook.column], False
        while not is_free:
            cook.row, cook.column = divmod(w.randrange(w.rooms.size), w.rooms.shape[1])
            is_free = w.rooms[cook.row, cook.column] == room
            for other in w.cooks[:agent]:
                is_free &= other.row != cook.row or other.column != cook.column
        cook.facing = w.randrange(4)


def _scatter_items(w: Any) -> None:
    for cook in w.cooks:
        cook.held = _any_item(w, 0.15)
    for station in w.stations:
        row, column = station[0], station[1]
        if w.cells[row, column] == COUNTER:
            w.items[row, column] = _any_item(w, 0.1)
        elif w.cells[row, column] == POT and w.random() < 0.6:
            _fill_pot(w, row, column)


def _fill_pot(w: Any, row: int, column: int) -> None:
    """Of twelve pots in use, two are done, three are cooking and seven have not been started."""
    draw = w.randrange(12)
    is_full = draw < 5 and not w.start_cooking_interaction
    for _ in range(3 if is_full else 1 + w.randrange(3)):
        w.items[row, column] += _any_ingredient(w)
    if draw < 2:
        w.items[row, column] += COOKED
    elif draw < 5:
        w.timers[row, column] = 1 + w.randrange(COOKING_TICKS)


def _any_item(w: Any, chance_of_soup: float) -> int:
    draw = w.random()
    if draw < chance_of_soup:
        return _any_recipe(w) + COOKED + PLATE
    if draw < 0.4:
        return _any_ingredient(w)
    return PLATE if draw < 0.5 else NOTHING


def tick(w: Any) -> None:
    _move(w)
    plates_held, w.delivered = 0, False
    for cook in w.cooks:
        plates_held += cook.held == PLATE
    for agent in range(w.agents):
        if w.action[agent] == INTERACT:
            _interact(w, agent, plates_held)
    timers = w.timers
    for station in w.stations:
        row, column = station[0], station[1]
        if timers[row, column]:
            timers[row, column] -= 1
            if timers[row, column] == 0 and w.cells[row, column] == POT:
                w.items[row, column] |= COOKED
    if w.delivered and w.sample_recipe_on_delivery:
        w.recipe = _any_recipe(w)
    if w.ticks >= w.max_steps:
        w.end()


def _move(w: Any) -> None:
    """Cooks that want one cell, or each other's, all wait, and so do those behind them."""
    cooks, plans = w.cooks, w.plans
    for agent, cook in enumerate(cooks):
        plan, action = plans[agent], w.action[agent]
        plan.row, plan.column, plan.waits = cook.row, cook.column, False
        if RIGHT <= action <= UP:
            cook.facing = FACING_AFTER[action]
            down, right = STEPS[cook.facing]
            if w.cells[cook.row + down, cook.column + right] == FLOOR:
                plan.row, plan.column = cook.row + down, cook.column + right
    is_settled = False
    while not is_settled:
        is_settled = True
        for agent, plan in enumerate(plans):
            for other, rival in enumerate(plans):
                gives_way = not (rival.waits or _meet(rival, cooks[agent]))
                is_blocked = _meet(plan, rival) or (_meet(plan, cooks[other]) and not gives_way)
                if is_blocked and other != agent and not plan.waits:
                    plan.waits, is_settled = True, False
    for agent, plan in enumerate(plans):
        if not plan.waits:
            cooks[agent].row, cooks[agent].column = plan.row, plan.column


def _meet(one: Any, other: Any) -> bool:
    return one.row == other.row and one.column == other.column


def _interact(w: Any, agent: int, plates_held: int) -> None:
    """Use the cell ahead. `plates_held` counts the hands with an empty plate before this tick."""
    cook = w.cooks[agent]
    down, right = STEPS[cook.facing]
    row, column = cook.row + down, cook.column + right
    kind, item = w.cells[row, column], w.items[row, column]
    if kind == POT:
        _use_pot(w, agent, row, column)
    elif kind == COUNTER and (item == NOTHING or cook.held == NOTHING):
        w.items[row, column], cook.held = cook.held, item
    elif kind == GOAL and cook.held & COOKED:
        if cook.held == w.recipe + COOKED + PLATE:
            w.pay_side(0, SOUP_REWARD)
            w.episode.soups += 1
            w.delivered = True
        elif w.negative_rewards:
            w.pay_side(0, -SOUP_REWARD)
        cook.held = NOTHING
    elif kind == BUTTON and cook.held == NOTHING:
        w.timers[row, column] = BUTTON_TICKS
        w.pay_side(0, -BUTTON_COST)
    elif kind == PLATES and cook.held == NOTHING:
        cook.held = PLATE
        w.shaping[agent] = _FOR_PLATE * _lacks_plates(w, plates_held)
    elif kind >= PILE and cook.held == NOTHING:
        cook.held = INGREDIENT << 2 * (kind - PILE)


def _use_pot(w: Any, agent: int, row: int, column: int) -> None:
    cook, item = w.cooks[agent], w.items[row, column]
    if item & COOKED:
        if cook.held == PLATE:
            cook.held, w.items[row, column] = item + PLATE, NOTHING
            w.shaping[agent] = _FOR_SOUP * (item == w.recipe + COOKED)
    elif w.timers[row, column] == 0:
        if w.start_cooking_interaction and cook.held == NOTHING and item != NOTHING:
            w.timers[row, column] = COOKING_TICKS
            w.shaping[agent] = _FOR_STARTING * (item == w.recipe)
        elif cook.held != NOTHING and not cook.held & PLATE and _count(item) < 3:
            its_bits = 3 * cook.held
            w.shaping[agent] = _FOR_FILLING * (item & its_bits < w.recipe & its_bits)
            w.items[row, column], cook.held = item + cook.held, NOTHING
        if not w.start_cooking_interaction and _count(w.items[row, column]) == 3:
            w.timers[row, column] = COOKING_TICKS


def _count(item: int) -> int:
    """How many ingredients an item has."""
    count = 0
    while item >= INGREDIENT:
        item >>= 2
        count += item & 3
    return count


def _lacks_plates(w: Any, plates_held: int) -> bool:
    """Whether more pots are in use than plates are held, and no plate lies about."""
    pots = 0
    for station in w.stations:
        item = w.items[station[0], station[1]]
        if item == PLATE:
            return False
        pots += item != NOTHING and w.cells[station[0], station[1]] == POT
    return plates_held < pots


def survey(w: Any) -> None:
    """The state: each cook's place, heading and item; the item and timer of each counter, pot and
    button, row by row; the recipe; and the share of the time that has passed."""
    state, (height, width), numbers, at = w.global_state, w.cells.shape, 2 + w.ingredients, 0
    for cook in w.cooks:
        state[at], state[at + 1] = cook.row / height, cook.column / width
        state[at + 2 + cook.facing] = 1
        _describe(state, at + 6, cook.held)
        at += 6 + numbers
    items, timers = w.items, w.timers
    for station in w.stations:
        _describe(state, at, items[station[0], station[1]])
        state[at + numbers] = timers[station[0], station[1]] / COOKING_TICKS
        at += numbers + 1
    _describe(state, at, w.recipe)
    state[-1] = w.ticks / w.max_steps


def _describe(state: np.ndarray, at: int, item: int) -> None:
    """From `at` on, write an item's plate, whether it is cooked, and each count over 3."""
    state[at], state[at + 1] = item & 1, item >> 1 & 1
    while item >= INGREDIENT:
        item >>= 2
        state[at + 2] = (item & 3) / 3
        at += 1


def observe(w: Any, agent: int) -> None:
    """[height, width, channels]. A cell has the observer (there, heading, item), another cook
    likewise, its kind, its item, the recipe that it shows, a pot's timer, and a delivery's sign."""
    obs, cells, items, channels = w.obs[agent], w.cells, w.items, w.channels[agent]
    top = left = 0
    if w.sight:
        top, left = w.cooks[agent].row - w.sight, w.cooks[agent].column - w.sight
    item_numbers = 2 + w.ingredients
    kind_at = 2 * (5 + item_numbers)
    item_at = kind_at + PILE + w.ingredients
    recipe_at, timer_at = item_at + item_numbers, item_at + 2 * item_numbers
    for other, cook in enumerate(w.cooks):
        down, right, at = cook.row - top, cook.column - left, (other != agent) * (5 + item_numbers)
        if 0 <= down < obs.shape[0] and 0 <= right < obs.shape[1]:
            obs[down, right, at] = obs[down, right, at + 1 + cook.facing] = 1
            _show(obs[down, right], at + 5, cook.held, channels)
    for row in range(max(top, 0), min(top + obs.shape[0], cells.shape[0])):
        for column in range(max(left, 0), min(left + obs.shape[1], cells.shape[1])):
            kind = cells[row, column]
            if kind == FLOOR:
                continue
            seen = obs[row - top, column - left]
            seen[kind_at + (kind if kind < PILE else PILE + channels[kind - PILE])] = 1
            if items[row, column] != NOTHING:
                _show(seen, item_at, items[row, column], channels)
            if kind == POT:
                seen[timer_at] = w.timers[row, column]
            elif kind == INDICATOR or (kind == BUTTON and w.timers[row, column]):
                _show(seen, recipe_at, w.recipe, channels)
            elif kind == GOAL and w.indicate_successful_delivery:
                seen[timer_at + 1] = w.delivered


def _show(seen: np.ndarray, at: int, item: int, channels: np.ndarray) -> None:
    """From `at` on, write an item's plate, whether it is cooked, and each ingredient's count."""
    seen[at], seen[at + 1] = item & 1, item >> 1 & 1
    for ingredient in range(len(channels)):
        seen[at + 2 + channels[ingredient]] = item >> 2 + 2 * ingredient & 3


class Overcooked(World):
    """The keywords are the original's. `layout` is a name, a text, a list of rows or a `Path`.

    `max_steps` terminates an episode, since the original's learners do not bootstrap there.
    """

    preset = PRESET
    action_names = "right", "down", "left", "up", "stay", "interact"

    def __init__(
        self,
        worlds: int = 1,
        layout: Any = "cramped_room",
        possible_recipes: Any = None,
        max_steps: int = 400,
        agent_view_size: int | None = None,
        random_reset: bool = False,
        random_agent_positions: bool = False,
        start_cooking_interaction: bool = False,
        negative_rewards: bool = False,
        sample_recipe_on_delivery: bool = False,
        indicate_successful_delivery: bool = False,
        op_ingredient_permutations: Any = None,
        observation_type: str = "default",
    ) -> None:
        if observation_type != "default":
            raise UsageError(f"observation_type can only be 'default', not {observation_type!r}.")
        kitchen = kitchens.read_kitchen(layout, possible_recipes)
        cells, agents, ingredients = kitchen.cells, len(kitchen.starts), kitchen.ingredients
        options = {
            "random_reset": random_reset,
            "random_agent_positions": random_agent_positions,
            "start_cooking_interaction": start_cooking_interaction,
            "negative_rewards": negative_rewards,
            "sample_recipe_on_delivery": sample_recipe_on_delivery,
            "indicate_successful_delivery": indicate_successful_delivery,
        }
        options = {name: setup.flag(name, value) for name, value in options.items()}
        sight, view = 0, cells.shape
        if agent_view_size is not None:
            sight = setup.whole("agent_view_size", agent_view_size, 1, kitchens.MAX_SIDE // 2)
            view = (2 * sight + 1,) * 2
        channels = 25 + 5 * ingredients + options["indicate_successful_delivery"]
        seen = spaces.Box(0, COOKING_TICKS, (*view, channels), np.uint8)
        super().__init__([setup.team_of(agents, seen, spaces.Discrete(6))], worlds, "all")
        stations, numbers = np.argwhere(np.isin(cells, [COUNTER, POT, BUTTON])), 2 + ingredients
        self.declare(
            reset=reset,
            tick=tick,
            survey=survey,
            observe=observe,
            constants={
                "cells": cells,
                "stations": stations,
                "starts": kitchen.starts,
                "rooms": kitchen.rooms(),
                "ingredients": ingredients,
                "recipes": (INGREDIENT << 2 * kitchen.recipes).sum(1),
                "permuted": _permuted(op_ingredient_permutations, ingredients),
                "sight": sight,
                "max_steps": setup.whole("max_steps", max_steps, 1),
                **options,
            },
            state={
                "cooks": np.zeros(agents, COOK),
                "items": np.zeros(cells.shape, np.int32),
                "timers": np.zeros(cells.shape, np.int8),
                "channels": np.zeros((agents, ingredients), np.int8),
                "recipe": 0,
                "delivered": False,
            },
            scratch={"plans": np.zeros(agents, PLAN)},
            episode_infos=["soups"],
            global_state=agents * (6 + numbers) + len(stations) * (numbers + 1) + numbers + 1,
        )

    def scene(self, world: int = 0) -> Scene:
        w = self.inspect(world)
        scene = Scene(*w.cells.shape, background="#232a38").tiles(w.cells != FLOOR, _TILES)
        for row, column in np.argwhere(w.cells != FLOOR):
            _draw_station(scene, w, row, column)
        sight = Look(size=2 * w.sight + 1) if w.sight else None
        for agent, cook in enumerate(w.cooks):
            down, right = facing = STEPS[cook.facing]
            body = Look("cook", size=0.7)
            scene.agent(agent, cook.row, cook.column, body, facing=facing, sight=sight)
            _draw_item(scene, cook.held, 0.4 * down, 0.4 * right, 0.44, on=agent)
        needed = collections.Counter(name for name, _ in _ingredients(w.recipe))
        recipe = " + ".join(f"{count} x {name}" for name, count in needed.items())
        scene.say(f"Recipe: {recipe}. Soups served: {w.episode.soups:.0f}.")
        return scene


def _permuted(given: Any, ingredients: int) -> np.ndarray:
    """The ingredients that each agent sees in an order of its own. One alone changes nothing."""
    name = "op_ingredient_permutations"
    if not isinstance(given, list | tuple | None):
        raise UsageError(f"{name} must be a list of ingredients, as in [0, 1], not {given!r}.")
    chosen = {setup.whole(f"An ingredient in {name}", x, 0, ingredients - 1) for x in given or [0]}
    return np.array(sorted(chosen))


_TILES = Look("", "#efe6d5", "tile"), Look("counter", "#9fb0c3", "wall")
_STATIONS = {
    GOAL: Look("serving hatch", "#4fae72", "star", 0.7),
    POT: Look("pot", "#4b505c", "circle", 0.66),
    INDICATOR: Look("recipe", "#7f9fd8", "square", 0.74),
    BUTTON: Look("recipe button", "#d87f7f", "square", 0.74),
    PLATES: Look("supply", "#8a6a48", "square", 0.74),
}
_INGREDIENTS = (
    *(("onion", "#f0c828"), ("broccoli", "#28a046"), ("tomato", "#dc3232")),
    *(("blueberry", "#3c5ae6"), ("aubergine", "#a046c8"), ("fish", "#3cd2dc"), ("ham", "#fa96be")),
    *(("pea", "#aadc50"), ("carrot", "#fa7814"), ("kale", "#007878")),
)
"""The original only numbers them."""


def _draw_station(scene: Scene, w: Any, row: int, column: int) -> None:
    kind, item, timer = (grid[row, column] for grid in (w.cells, w.items, w.timers))
    if kind != COUNTER:
        cooking = [Bar("cooking", COOKING_TICKS - timer, COOKING_TICKS)] * (
            kind == POT and timer > 0
        )
        scene.thing(_STATIONS[min(kind, PLATES)], row, column, bars=cooking)
    if kind == INDICATOR or (kind == BUTTON and timer):
        item = w.recipe
    elif kind >= PLATES:
        item = PLATE if kind == PLATES else 3 * INGREDIENT << 2 * (kind - PILE)
    _draw_item(scene, item, row, column, 0.52)
    if timer:
        scene.thing(Look("ticks left", "#b8f0c4", size=0.32), row + 0.28, column + 0.3, label=timer)


def _draw_item(
    scene: Scene, item: int, row: float, column: float, size: float, on: int | None = None
) -> None:
    if item & PLATE:
        scene.thing(Look("plate", "#ffffff", size=size), row, column, on=on)
    if item & COOKED:
        scene.thing(Look("soup", "#d9822b", "dot", 0.72 * size), row, column, on=on)
    parts = _ingredients(item)
    places = [(0.0, 0.0)] if len(parts) == 1 else [(-0.22, 0), (0.12, -0.2), (0.12, 0.2)]
    scale = size * (0.62 if item & COOKED else 1)
    for (down, right), (name, colour) in zip(places, parts, strict=False):
        look = Look(name, colour, size=scale * (0.66 if len(parts) == 1 else 0.42))
        scene.thing(look, row + scale * down, column + scale * right, on=on)


def _ingredients(item: int) -> list[tuple[str, str]]:
    """The name and the colour of each piece in an item."""
    return [one for at, one in enumerate(_INGREDIENTS) for _ in range(item >> 2 + 2 * at & 3)]
