"""JaxMARL's own SMAX and OvercookedV2, stepped as one jitted batch, to score or train in them.

Each takes its keywords, teams, spaces and preset from the compiled game of the same name, so a
policy that was trained in one plays in the other.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forge.envs.base import Env
from forge.envs.compiled.world import World, check_shapes
from forge.envs.scenes.scene import Scene
from forge.errors import UsageError, require, suggest
from forge.games import overcooked, smax
from forge.games.common import kitchens
from forge.spaces import Table

_THEIR_CELLS = np.array([1, 4, 5, 6, 7, 9, *range(10, 20), 0])
"""OvercookedV2's number for each of `kitchens`' kinds of cell. The floor is -1."""


def read_name(name: str) -> functools.partial:
    games = {"smax": (smax, Smax), "overcooked": (overcooked, Overcooked)}
    game, _, rest = name.partition("/")
    if game.lower() not in games:
        raise UsageError(
            f"Unknown environment 'jaxmarl:{name}'.{suggest(game, games)} Write jaxmarl:smax/MAP "
            "or jaxmarl:overcooked/LAYOUT, as in jaxmarl:smax/2s3z."
        )
    compiled, original = games[game.lower()]
    return functools.partial(original, **compiled.read_name(rest).keywords)


class Rules(NamedTuple):
    """One world's functions in JAX. What they give for each agent is a list, in slot order."""

    reset: Callable[..., Any]
    """key -> state"""
    step: Callable[..., Any]
    """(key, state, actions [agents]) -> state, whether it is over, the sides' rewards, the shaping,
    and what to add to the episode's info"""
    look: Callable[..., Any]
    """state -> observations, masks, who is alive, and the global state"""


class Original(Env):
    """A batch of `rules` that looks like `twin`, a compiled world that is never stepped.

    The original's episodes only terminate, and its dead keep getting their side's reward. A
    subclass's constructor has the signature of its twin's, so a misspelt keyword is explained.
    """

    def __init__(self, twin: World, worlds: int, rules: Rules) -> None:
        super().__init__(twin.teams, worlds, twin.declared_sides)
        self._twin, self._rules, self.has_masks = twin, rules, twin.has_masks
        self.action_names = twin.action_names
        self._tree = _load("jax").tree
        (self._info,) = twin.infos
        self.infos[self._info] = np.zeros(self.slots, np.float32)
        self._keys, self._totals = np.zeros((worlds, 2), np.uint32), np.zeros(worlds, np.float32)
        self._states: Any = None
        """The original's state, with a numpy array [worlds, ...] for each leaf."""
        state = twin.global_state()
        assert state is not None
        self._global, self._final_global = np.zeros((2, worlds, state.shape[1]), np.float32)

    def reset(self, seed: int) -> None:
        self._keys[:] = [divmod((int(seed) + at) % 2**64, 2**32) for at in range(self.worlds)]
        self._keys, self._states = self._tree.map(np.array, self._rules.reset(self._keys))
        self.life += 1
        for column in self.side_reward, self.shaping_reward, self.terminated, self._totals:
            column[:] = 0
        self._show(self.obs, self._global)
        if self.worlds > 1:  # compiles before a run's clock starts; a lone world may be a probe
            self._rules.step(self._keys, self._states, self._by_world(np.zeros(self.slots, "i4")))

    def step(self, actions: Sequence[Table]) -> None:
        chosen = np.choose(self.team, [table["action"] for table in actions]).astype(np.int32)
        results = self._rules.step(self._keys, self._states, self._by_world(chosen))
        self._keys, (self._states, over, rewards, shaping, count) = self._tree.map(
            np.array, results
        )
        self._totals += count
        self._by_world(self.side_reward)[:] = np.transpose(rewards)
        self._by_world(self.shaping_reward)[:] = np.transpose(shaping)
        self._by_world(self.infos[self._info])[:] = self._totals[:, None]
        lived, ended = self.alive.copy(), over[self.world]
        if over.any():
            self._show(self.final_obs, self._final_global)
            if over[0]:
                self.before_restart(0)
            self._restart(over)
        self._show(self.obs, self._global)
        self._final_global[~over] = self._global[~over]
        self.terminated[:] = lived & (ended | ~self.alive)
        self.life += ended

    def get_state(self, world: int) -> Table:
        return {name: view.copy() for name, view in self._saved_views(world).items()}

    def set_state(self, world: int, state: Table) -> None:
        if self._states is None:
            self.reset(0)
        own = self._saved_views(world)
        check_shapes(state, own)
        for name, view in own.items():
            view[:] = state[name]
        self._show(self.obs, self._global, slice(world, world + 1))

    def global_state(self) -> np.ndarray:
        return self._global.copy()

    def final_global_state(self) -> np.ndarray:
        return self._final_global.copy()

    def _restart(self, over: np.ndarray) -> None:
        """All worlds draw a start, since each size of batch would be compiled anew."""
        olds = self._tree.leaves((self._keys, self._states))
        for old, new in zip(olds, self._tree.leaves(self._rules.reset(self._keys)), strict=True):
            old[over] = np.asarray(new)[over]
        self._totals[over] = 0

    def _show(self, tables: list[Table], state: np.ndarray, worlds: slice = slice(None)) -> None:
        """Write some worlds' observations, global state, masks and who is alive."""
        states = self._tree.map(lambda leaf: leaf[worlds], self._states)
        seen, masks, alive, state[worlds] = self._rules.look(states)
        for agent, team in enumerate(self.team[: len(self.agents)]):
            self._by_world(tables[team]["obs"])[worlds, agent] = seen[agent]
            self._by_world(self.masks[team])[worlds, agent] = masks[agent]
        self._by_world(self.alive)[worlds] = np.transpose(alive)
        self.acts[:] = self.alive

    def _saved_views(self, world: int) -> Table:
        arrays = {"life": self._by_world(self.life), "key": self._keys, "total": self._totals}
        arrays |= {f"state_{at}": leaf for at, leaf in enumerate(self._tree.leaves(self._states))}
        return {name: array[world : world + 1] for name, array in arrays.items()}

    def _by_world(self, array: np.ndarray) -> np.ndarray:
        """A view: [slots, ...] -> [worlds, agents, ...]."""
        return array.reshape(self.worlds, len(self.agents), *array.shape[1:])


class Smax(Original):
    """HeuristicEnemySMAX, or with `self_play` the plain SMAX."""

    preset = smax.Smax.preset

    @functools.wraps(smax.Smax.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, worlds: int = 1, map_name: str = "2s3z", **keywords: Any) -> None:
        twin = smax.Smax(1, map_name, **keywords)
        w, self_play = twin.inspect(), len(twin.teams) > 1
        names = ["see_enemy_actions", "walls_cause_death", "max_steps", "won_battle_bonus"]
        options = {name: getattr(w, name) for name in (*names, "use_self_play_reward")}
        if not self_play:
            options["attack_mode"] = "closest" if w.closest else "random"
            options["enemy_shoots"] = w.enemy_shoots
        super().__init__(twin, worlds, _smax_rules(map_name, self_play, **options))

    def scene(self, world: int = 0) -> Scene | None:
        state, units = _battle(self._states), self._twin.inspect().units
        units["x"], units["y"] = state.unit_positions[world].T
        units["health"], units["kind"] = state.unit_health[world], state.unit_types[world]
        return self._twin.scene()


@functools.cache
def _smax_rules(map_name: str, self_play: bool, **options: Any) -> Rules:
    package = _load("jaxmarl.environments.smax")
    kind = package.SMAX if self_play else package.HeuristicEnemySMAX
    game = kind(scenario=package.map_name_to_scenario(map_name), **options)

    def step(key: Any, state: Any, actions: Any) -> Any:
        moves = dict(zip(game.agents, actions, strict=True))
        _, state, rewards, dones, _ = game.step_env(key, state, moves)
        alive = _battle(state).unit_alive
        won = alive[: game.num_allies].any() & ~alive[game.num_allies :].any()
        return state, dones["__all__"], _listed(game, rewards), [0.0], won

    def look(state: Any) -> Any:
        seen, masks = game.get_obs(state), game.get_avail_actions(state)
        alive = list(_battle(state).unit_alive[: len(game.agents)])
        return _listed(game, seen), _listed(game, masks), alive, game.get_world_state(state)

    return _batched(Rules(lambda key: game.reset(key)[1], step, look))


def _battle(state: Any) -> Any:
    """SMAX's own state, which the scripted enemy wraps in one with its memory."""
    return getattr(state, "state", state)


class Overcooked(Original):
    """OvercookedV2. It has no global state, so this is the compiled game's."""

    preset = overcooked.Overcooked.preset

    @functools.wraps(overcooked.Overcooked.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, worlds: int = 1, layout: Any = "cramped_room", **keywords: Any) -> None:
        twin = overcooked.Overcooked(1, layout, **keywords)
        w, kitchen = twin.inspect(), kitchens.read_kitchen(layout, keywords.get("possible_recipes"))
        names = ["max_steps", "random_reset", "random_agent_positions", "negative_rewards"]
        names += ["start_cooking_interaction", "sample_recipe_on_delivery"]
        options = {name: getattr(w, name) for name in (*names, "indicate_successful_delivery")}
        options["agent_view_size"] = w.sight or None
        options["op_ingredient_permutations"] = tuple(w.permuted) if len(w.permuted) > 1 else None
        parts = kitchen.cells, kitchen.starts, kitchen.recipes, w.stations
        hashable = (tuple(map(tuple, part.tolist())) for part in parts)
        super().__init__(twin, worlds, _overcooked_rules(*hashable, w.ingredients, **options))

    def scene(self, world: int = 0) -> Scene | None:
        state, w = self._tree.map(lambda leaf: leaf[world], self._states), self._twin.inspect()
        w.cooks["row"], w.cooks["column"] = state.agents.pos.y, state.agents.pos.x
        w.cooks["facing"], w.cooks["held"] = state.agents.dir, state.agents.inventory
        w.items[:], w.timers[:], w.recipe = state.grid[..., 1], state.grid[..., 2], state.recipe
        w.episode.soups = float(self._totals[world])
        return self._twin.scene()


@functools.cache
def _overcooked_rules(
    cells: Any, starts: Any, recipes: Any, stations: Any, ingredients: int, **options: Any
) -> Rules:
    """`cells`, `starts` and `recipes` are a `Kitchen`'s, and `stations` the cells in the state."""
    package, jnp = _load("jaxmarl.environments.overcooked_v2.overcooked"), _load("jax.numpy")
    cells, places = np.array(cells), [(column, row) for row, column in starts]
    layout = package.Layout(places, _THEIR_CELLS[cells], ingredients, list(map(list, recipes)))
    game = package.OvercookedV2(layout, **options)

    def step(key: Any, before: Any, actions: Any) -> Any:
        moves = dict(zip(game.agents, actions, strict=True))
        _, state, rewards, dones, infos = game.step_env(key, before, moves)
        # The original only tells whether there was a delivery, and two can come in one tick.
        cooks, (down, right) = before.agents, jnp.array(overcooked.STEPS)[before.agents.dir].T
        at_goal = jnp.array(cells == kitchens.GOAL)[cooks.pos.y + down, cooks.pos.x + right]
        has_soup = cooks.inventory == before.recipe + overcooked.COOKED + overcooked.PLATE
        soups = (at_goal & has_soup & (actions == overcooked.INTERACT)).sum()
        shaping = _listed(game, infos["shaped_reward"])
        return state, dones["__all__"], _listed(game, rewards), shaping, soups

    def described(items: Any) -> Any:
        counts = [(items >> 2 + 2 * at & 3) / 3 for at in range(ingredients)]
        return jnp.stack([items & 1, items >> 1 & 1, *counts], -1)

    def look(state: Any) -> Any:
        cooks, (_, items, timers) = state.agents, state.grid[tuple(np.transpose(stations))].T
        place = [cooks.pos.y / game.height, cooks.pos.x / game.width, jnp.eye(4)[cooks.dir]]
        parts = (
            jnp.column_stack([*place, described(cooks.inventory)]).ravel(),
            jnp.column_stack([described(items), timers / overcooked.COOKING_TICKS]).ravel(),
            described(state.recipe),
            state.step / game.max_steps,
        )
        masks, alive = [jnp.ones(6, bool)] * len(starts), [True]
        return _listed(game, game.get_obs(state)), masks, alive, jnp.hstack(parts)

    return _batched(Rules(lambda key: game.reset(key)[1], step, look))


def _listed(game: Any, by_name: dict[str, Any]) -> list[Any]:
    return [by_name[agent] for agent in game.agents]


def _batched(rules: Rules) -> Rules:
    """The rules for [worlds, ...], jitted. `reset` and `step` also give the next keys, first."""
    jax = _load("jax")

    def keyed(function: Callable[..., Any], key: Any, *arguments: Any) -> Any:
        following, key = jax.random.split(key)
        return following, function(key, *arguments)

    reset, step = functools.partial(keyed, rules.reset), functools.partial(keyed, rules.step)
    return Rules(*(jax.jit(jax.vmap(function)) for function in (reset, step, rules.look)))


def _load(module: str) -> Any:
    """Import a part of JAX or JaxMARL. Unless JAX_PLATFORMS says otherwise JAX stays on the CPU,
    since it would take most of a card's memory from torch."""
    jax = require("jax", "jaxmarl")
    if jax.config.jax_platforms is None:
        jax.config.update("jax_platforms", "cpu")
    # Importing JaxMARL replaces both streams, which would silence a notebook.
    with contextlib.redirect_stdout(sys.stdout), contextlib.redirect_stderr(sys.stderr):
        return require(module, "jaxmarl")
