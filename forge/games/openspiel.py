"""OpenSpiel's games, through pyspiel itself."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from forge.config.preset import Preset
from forge.envs.adapters.packing import pack, unpack
from forge.envs.base import Env, Team
from forge.envs.scenes.scene import Look, Scene
from forge.errors import EnvError, UsageError, require, suggest
from forge.games.common import drawing
from forge.spaces import Table

_DICE_SEED = "rng_seed"
_SEEDS = 2**30  # they are C's integers, and games count on from them
_PIECES = {"x": Look("x", "#d55e00", "cross", 0.6), "o": Look("o", "#0072b2", "ring", 0.7)}
MOST_HISTORIES, MOST_MOVES = 100_000, 100
"""Leduc poker has 9,457 histories, and tic-tac-toe 549,946."""


def read_name(name: str) -> functools.partial:
    return functools.partial(OpenSpiel, name)


def short_name(name: str) -> str:
    """The game, without its parameters."""
    return name.partition("(")[0]


class OpenSpiel(Env):
    """`name` is as `pyspiel.load_game` takes it, and other keywords are the game's parameters.

    One tick is one move, or one joint move; chance takes none. A player sees its information state
    where something is hidden, and else its observation.
    """

    # Without much entropy, self-play settles on a pure strategy, which is exploitable.
    preset = Preset(
        settings={"envs": 128, "horizon": 32, "gamma": 1.0, "entropy": 0.1, "lr": 1e-3}
        | {"epochs": 2, "filter_observations": False},
        by_algorithm={
            "mmd": {"envs": 256, "horizon": 16, "minibatches": 4, "hidden": 64, "gae_lambda": 0.9}
            | {"lr": 3e-3, "anneal_steps": 1_600_000, "entropy": 0.05}
            | {"magnet_weight": 0.3, "magnet_rate": 0.001}
        },
        measures="forge.games.openspiel:exploitability",
    )

    def __init__(self, name: str, worlds: int = 1, **parameters: Any) -> None:
        self.game = game = _load(name, parameters)
        kind = game.get_type()
        is_open = kind.information == kind.Information.PERFECT_INFORMATION
        self._remembers = kind.provides_information_state_tensor and not (
            is_open and kind.provides_observation_tensor
        )
        if not (self._remembers or kind.provides_observation_tensor):
            raise UsageError(f"'{name}' gives its players no tensor, so no policy can see it.")
        if kind.dynamics == kind.Dynamics.MEAN_FIELD:
            raise UsageError(f"'{name}' is a mean-field game, which has no agents to train.")
        settings = dict(self.preset.settings)
        if not (self._remembers or game.num_players() == 1):  # a board need not say who is who
            settings["agent_index"] = True
        if not is_open and kind.utility == kind.Utility.ZERO_SUM and game.num_players() > 1:
            settings["algorithm"] = "mmd"
        self.preset = dataclasses.replace(self.preset, settings=settings)
        size = (
            game.information_state_tensor_size if self._remembers else game.observation_tensor_size
        )
        seen, moves = Box(-np.inf, np.inf, (size(),)), Discrete(game.num_distinct_actions())
        players = [f"player_{index}" for index in range(game.num_players())]
        sides = "all" if kind.utility == kind.Utility.IDENTICAL else "agents"
        super().__init__([Team("player", seen, moves, players)], worlds, sides)
        self._pays_early = kind.reward_model == kind.RewardModel.REWARDS
        self._has_own_dice = kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC
        self._parameters = game.get_parameters() | {"name": kind.short_name}
        self._seeds = [0] * worlds
        """With dice of its own, each episode is a game loaded anew, with this seed."""
        if self._has_own_dice and _seeded(self._parameters, 0) == _seeded(self._parameters, 1):
            raise UsageError(
                f"'{name}' rolls dice of its own, and has no {_DICE_SEED} to seed them."
            )
        self._states: list[Any] = [None] * worlds
        self._generators = [np.random.default_rng(world) for world in range(worlds)]
        self._earned = np.zeros((worlds, len(players)))

    def observe(self, state: Any, player: int) -> list[float]:
        if self._remembers:
            return state.information_state_tensor(player)
        return state.observation_tensor(player)

    def reset(self, seed: int) -> None:
        self._generators = [np.random.default_rng(seed + world) for world in range(self.worlds)]
        self._begin_tick()
        for world in range(self.worlds):
            self._restart(world)
        self._earned[:] = 0
        self._show(range(self.worlds))

    def step(self, actions: Sequence[Table]) -> None:
        chosen = np.where(self.acts, actions[0]["action"], -1).reshape(self.worlds, -1).tolist()
        self._begin_tick()
        paid, returns, ended = [], [], []
        for world, state in enumerate(self._states):
            if (player := state.current_player()) >= 0:
                state.apply_action(chosen[world][player])
            else:
                state.apply_actions(chosen[world])
            self._roll(world)
            is_over = state.is_terminal()
            if is_over or self._pays_early:
                paid.append(world)
                returns.append(state.returns())
            if is_over:
                ended.append(world)
                self.before_restart(world)
                self._restart(world)
        if paid:
            self.reward.reshape(self.worlds, -1)[paid] = returns - self._earned[paid]
            self._earned[paid] = returns
        self._earned[ended], self.terminated.reshape(self.worlds, -1)[ended] = 0, True
        self._show(range(self.worlds))
        self.life += self.terminated

    def action_names(self, slot: int) -> list[str]:
        """OpenSpiel's own. It may fail on a move that is not legal, so those have none."""
        world, player = divmod(slot, len(self.agents))
        names = [""] * self.masks[0].shape[1]
        for action in np.flatnonzero(self.masks[0][slot]).tolist():
            names[action] = self._states[world].action_to_string(player, action)
        return names

    def scene(self, world: int = 0) -> Scene:
        """The state as text, or as a board if it is one of x and o.

        While something is hidden, each player is told only what it knows.
        """
        state, kind, scene = self._states[world], self.game.get_type(), Scene()
        if kind.information != kind.Information.PERFECT_INFORMATION and not state.is_terminal():
            for player in range(len(self.agents)):
                if kind.provides_information_state_string:
                    scene.say(state.information_state_string(player), to=player)
                elif kind.provides_observation_string:
                    scene.say(state.observation_string(player), to=player)
            return scene
        text = str(state).rstrip()
        rows = text.split("\n")
        if not re.fullmatch("[.xo\n]+", text) or len(set(map(len, rows))) > 1:
            scene.say(text)
            return scene
        scene = drawing.squared_paper(len(rows), len(rows[0]))
        for (row, column), sign in np.ndenumerate([list(row) for row in rows]):
            if sign in _PIECES:
                scene.thing(_PIECES[sign], row, column)
        return scene

    def get_state(self, world: int) -> Table:
        life = self.life[self.world == world]
        now = self._states[world]
        # OpenSpiel saves no dice, so such an episode is played again from its seed.
        state = [self._seeds[world], now.history()] if self._has_own_dice else now.serialize()
        return pack([str(self.game), state, self._generators[world], self._earned[world], life])

    def set_state(self, world: int, state: Table) -> None:
        saved = unpack(state)
        if not isinstance(saved, list) or saved[:1] != [str(self.game)]:
            raise EnvError(f"The state comes from another environment than {self.game}.")
        rows = self.world == world
        _, text, self._generators[world], self._earned[world], self.life[rows] = saved
        if self._has_own_dice:
            self._replay(world, *text)
        else:
            self._states[world] = self.game.deserialize_state(text)
        self.acts[rows] = self.masks[0][rows] = False
        self._show([world])

    def _begin_tick(self) -> None:
        for array in self.reward, self.terminated, self.acts, self.masks[0]:
            array.fill(0)

    def _restart(self, world: int) -> None:
        if self._has_own_dice:
            self._replay(world, int(self._generators[world].integers(_SEEDS)), [])
        else:
            self._states[world] = self.game.new_initial_state()
        self._roll(world)
        if self._states[world].is_terminal():  # chance alone has decided it
            self._restart(world)

    def _replay(self, world: int, seed: int, history: list[int]) -> None:
        parameters = _seeded(self._parameters, seed)
        game = require("pyspiel", "openspiel").load_game(parameters.pop("name"), parameters)
        self._seeds[world], self._states[world] = seed, (state := game.new_initial_state())
        while (done := len(state.history())) < len(history):
            if state.is_simultaneous_node():
                state.apply_actions(history[done : done + len(self.agents)])
            else:
                state.apply_action(history[done])

    def _roll(self, world: int) -> None:
        state = self._states[world]
        while state.is_chance_node():
            left = self._generators[world].random()
            for outcome, probability in state.chance_outcomes():  # noqa: B007
                if (left := left - probability) < 0:
                    break
            state.apply_action(outcome)

    def _show(self, worlds: Iterable[int]) -> None:
        """The arrays are written at once, since a write costs more than a small game's move."""
        players, logits = len(self.agents), self.masks[0].shape[1]
        slots, seen, allowed = [], [], []
        for world in worlds:
            state = self._states[world]
            mover = state.current_player()
            for player in [mover] if mover >= 0 else range(players):
                if legal := state.legal_actions(player):
                    slots.append(slot := world * players + player)
                    seen += self.observe(state, player)
                    allowed += [slot * logits + action for action in legal]
        obs = self.obs[0]["obs"]
        obs[slots] = np.fromiter(seen, np.float32, len(seen)).reshape(-1, obs.shape[1])
        self.acts[slots] = self.masks[0].flat[allowed] = True


def _seeded(parameters: dict[str, Any], seed: int) -> dict[str, Any]:
    """A game's parameters, with `seed` added to its own and to that of a game that it wraps."""
    parameters = {k: _seeded(v, seed) if type(v) is dict else v for k, v in parameters.items()}
    if _DICE_SEED in _kinds()[parameters["name"]].parameter_specification:
        parameters[_DICE_SEED] = (parameters.get(_DICE_SEED, 0) + seed) % _SEEDS
    return parameters


@functools.lru_cache(1)
def _kinds() -> dict[str, Any]:
    return {kind.short_name: kind for kind in require("pyspiel", "openspiel").registered_games()}


def _load(name: str, parameters: dict[str, Any]) -> Any:
    """Names are checked here, since pyspiel would print all that it knows."""
    pyspiel = require("pyspiel", "openspiel")
    _kinds.cache_clear()  # an import may have registered more
    kinds = _kinds()
    short, bracket, rest = name.partition("(")
    if (short := short.lower()) not in kinds:
        raise UsageError(f"OpenSpiel has no game '{short}'.{suggest(short, kinds)}")
    known = kinds[short].parameter_specification
    for key in parameters.keys() - known.keys():
        raise UsageError(f"'{short}' has no parameter '{key}'.{suggest(key, known)}")
    try:
        given = pyspiel.game_parameters_from_string(short + bracket + rest) | parameters
        given = {k: float(v) if type(known.get(k)) is float else v for k, v in given.items()}
        return pyspiel.load_game(given.pop("name"), given)
    except (pyspiel.SpielError, TypeError, ValueError) as error:
        why = str(error).splitlines()[0]
        raise UsageError(f"OpenSpiel cannot load '{name}' with {parameters}: {why}") from None


def exploitability(env: Any, chances: Any) -> dict[str, float]:
    """NashConv over the number of players, for a small game of turns. See `Preset.measures`."""
    if not (isinstance(env, OpenSpiel) and _is_small(env.game)):
        return {}
    decisions: list[dict[str, Any]] = [{} for _ in env.agents]
    for state in _histories(env.game):
        if (player := state.current_player()) >= 0:
            decisions[player].setdefault(state.information_state_string(), state)
    policy = {}
    for player, states in enumerate(decisions):
        if not states:
            continue
        seen = np.array([env.observe(state, player) for state in states.values()], np.float32)
        legal = np.array([state.legal_actions_mask() for state in states.values()], bool)
        if (table := chances(player, {"obs": seen}, legal)) is None:
            return {}
        table = table / table.sum(1, dtype=float, keepdims=True)
        for (key, state), row in zip(states.items(), table.tolist(), strict=True):
            policy[key] = [(action, row[action]) for action in state.legal_actions()]
    gains = require("pyspiel", "openspiel").nash_conv(env.game, policy)
    return {"exploitability": gains / len(env.agents)}


def _is_small(game: Any) -> bool:
    kind = game.get_type()
    return (
        kind.dynamics == kind.Dynamics.SEQUENTIAL
        and kind.chance_mode != kind.ChanceMode.SAMPLED_STOCHASTIC
        and kind.provides_information_state_string
        and game.max_game_length() <= MOST_MOVES
        and next(itertools.islice(_histories(game), MOST_HISTORIES, None), None) is None
    )


def _histories(game: Any) -> Iterator[Any]:
    waiting = [iter([game.new_initial_state()])]
    while waiting:
        if (state := next(waiting[-1], None)) is None:
            waiting.pop()
            continue
        yield state
        waiting.append(map(state.child, state.legal_actions()))
