"""A saved policy, to act with outside Forge."""

import copy
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from forge.config import Config
from forge.errors import UsageError, suggest
from forge.models.policy import INDEX_KEY, TEAM_KEY, Chooser
from forge.play.lineup import Lineup
from forge.play.observations import read_masks, read_observations, unstacked
from forge.populations.players import Player
from forge.runs.trust import trusting
from forge.spaces import Table, as_array, as_batch
from forge.trinity.messages import Turn


@dataclass(frozen=True)
class Decisions:
    """What `Agent.act_batch` gives for N agents."""

    actions: Any
    """As the environment takes them: a list for a list of observations, and else stacked."""
    probabilities: np.ndarray
    """[N, logits]: how often each choice of each branch is taken, unless `deterministic`. NaN
    if the run overrides `Sword.act`."""
    values: np.ndarray
    """[N], as `Agent.value`."""
    state: np.ndarray
    """[N, state_size], for these agents' next call."""
    params: np.ndarray
    """[N, output_size], as in `Outputs`: before the mask and the scaling."""


class Agent:
    """A loaded policy that acts for one agent, with its filter and the memory of one life.

    It acts through its run's `Sword.act`, if the run overrides that.
    """

    def __init__(self, player: Player, mask_key: bool, seed: int | None, index: int) -> None:
        self._model, self._algorithm, self._index = player.make_model(), player.algorithm, index
        self._generator, self._mask_key = np.random.default_rng(seed), mask_key
        self._own_act = player.own_act and player.own_act.build(seed or 0)
        self._sword_name = player.own_act and player.own_act.sword.__name__
        self.spec = player.spec
        self.reset()

    @property
    def module(self) -> nn.Module:
        """The policy's torch module. It expects filtered observations."""
        return self._model.policy

    @property
    def state_size(self) -> int:
        """The width of its recurrent state, or 0."""
        return self._model.state_size

    def reset(self) -> None:
        """Start a new life."""
        self._state = np.zeros((1, self.state_size), np.float32)

    def spawn(self, index: int | None = None) -> "Agent":
        """Another agent with the same policy, at the start of its life.

        `index` is its place in the environment, for a run with `agent_index`.
        """
        index = self._index if index is None else index
        if self.spec.indices and not 0 <= index < self.spec.indices:
            raise UsageError(f"index must be from 0 to {self.spec.indices - 1}, not {index}.")
        other, seed = copy.copy(self), int(self._generator.integers(2**63))
        other._generator, other._index = np.random.default_rng(seed), index
        other.reset()
        return other

    def act(self, observation: Any, mask: Any = None, deterministic: bool = False) -> Any:
        """An action of the action space, for one observation as the environment gives it.

        `mask` has one entry per choice of each branch. By default it is the observation's
        "action_mask", if there is one. Only this method advances the agent's memory.
        """
        legal = read_masks(self.spec, [observation], [mask], self._mask_key)
        table = self._table_of_one(observation)
        chosen, _, _, self._state = self._decide(table, legal, self._state, deterministic)
        return self.spec.actions.read(chosen, 0)

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """How often `act` would take each choice of each branch, [logits]. No time passes."""
        if not self.spec.actions.logits:
            raise UsageError(
                f"{self.spec.action_space} has no discrete choices. The means and log deviations "
                "of its draws are in act_batch([observation]).params."
            )
        if self._own_act:
            raise UsageError(f"The run chooses in {self._sword_name}.act, whose odds are unknown.")
        legal = read_masks(self.spec, [observation], [mask], self._mask_key)
        params = self._run(self._table_of_one(observation), self._state)[0]
        return self._probabilities(params, legal)[0]

    def value(self, observation: Any) -> float:
        """The expected discounted return. A centralised critic gets zeros for what it lacks."""
        return float(self._run(self._table_of_one(observation), self._state)[1][0])

    def act_batch(
        self,
        observations: Any,
        masks: Any = None,
        deterministic: bool = False,
        *,
        state: Any = None,
        index: Any = None,
        team: Any = None,
    ) -> Decisions:
        """Decide for N agents with this policy in one pass. This agent's own life is untouched.

        `observations` and `masks` are lists, or are stacked as by a Gymnasium vector environment.
        A recurrent policy needs `state` [N, state_size], and a run with `agent_index` each
        agent's `index` [N]. To a policy with `by_team` the batch is one team, unless `team` [N]
        numbers several.
        """
        seen, layout = unstacked(observations, self.spec.observation_space), self.spec.actions
        count = len(seen)
        table = read_observations(self.spec, seen)
        if self._model.by_team:
            table[TEAM_KEY] = _read_team(team, count)
        masks = [None] * count if masks is None else unstacked(masks)
        legal = read_masks(self.spec, seen, masks, self._mask_key)
        state, index = self._read_state(state, count), self._read_index(index, count)
        params, values = np.zeros((0, self.spec.output_size), np.float32), np.zeros(0, np.float32)
        chosen = layout.allocate(0)
        if count:
            table |= {INDEX_KEY: index} if self.spec.indices else {}
            chosen, params, values, state = self._decide(table, legal, state, deterministic)
        if isinstance(observations, list):
            actions = [layout.read(chosen, row) for row in range(count)]
        else:
            actions = as_batch(layout, chosen)
        return Decisions(actions, self._probabilities(params, legal), values, state, params)

    def _table_of_one(self, observation: Any) -> Table:
        if self._model.by_team:
            raise UsageError("This policy takes its team together. Give the team to act_batch.")
        table = read_observations(self.spec, [observation])
        return table | ({INDEX_KEY: np.array([self._index])} if self.spec.indices else {})

    @torch.no_grad()
    def _run(
        self, table: Table, state: np.ndarray, chooser: Chooser | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Params [N, outputs], values [N] and next states [N, state_size]."""
        model, tensors = self._model, (self._model.tensors(table), self._model.tensor(state))
        outputs = model.run(model.policy, model.filters, model.value_unit, *tensors, (), chooser)
        after = state if outputs.state is None else outputs.state.detach().numpy()
        return outputs.params.detach().contiguous().numpy(), outputs.value.numpy(), after

    def _decide(
        self, table: Table, legal: np.ndarray, state: np.ndarray, deterministic: bool
    ) -> tuple[Table, np.ndarray, np.ndarray, np.ndarray]:
        """The actions by leaf key, and then the params, values and next states of `_run`."""
        layout = self.spec.actions
        shape = len(legal), len(layout.branches) + layout.dimensions
        noise = None if deterministic else self._generator.random(shape, np.float32)
        chooser = self._model.chooser(self._algorithm.choose, legal, noise)
        params, values, after = self._run(table, state, chooser)
        if self._own_act:
            choice = self._own_act(Turn(table, legal, np.zeros(len(params)), state, noise))
            return layout.decode(choice.choices, choice.draws), params, values, choice.state
        chosen = self._algorithm.choose(self.spec, params, legal, noise)
        return layout.decode(*chosen[:2]), params, values, after

    def _probabilities(self, params: np.ndarray, legal: np.ndarray) -> np.ndarray:
        if self._own_act or not legal.size:
            return np.full(legal.shape, np.nan, np.float32)
        return np.ascontiguousarray(self._algorithm.probabilities(self.spec, params, legal))

    def _read_state(self, state: Any, count: int) -> np.ndarray:
        shape = count, self.state_size
        given = np.zeros((count, 0)) if state is None else as_array(state)
        if count and (given.shape != shape or not np.isfinite(given).all()):
            raise UsageError(
                f"state must be finite and of shape {shape}: zeros for an agent that is just "
                "born, and otherwise its row of the last call's state."
            )
        return given.astype(np.float32).reshape(shape)

    def _read_index(self, index: Any, count: int) -> np.ndarray:
        if self.spec.indices < 2 or not count:
            return np.zeros(count, np.int64)
        given = as_array(index)
        is_sound = given.shape == (count,) and given.dtype.kind in "iu"
        if not is_sound or given.min() < 0 or given.max() >= self.spec.indices:
            raise UsageError(
                f"The run was trained with agent_index, so index must give the {count} agents' "
                f"places in the environment, each from 0 to {self.spec.indices - 1}."
            )
        return given.astype(np.int64)


def _read_team(team: Any, count: int) -> np.ndarray:
    given = np.zeros(count, np.int64) if team is None else as_array(team)
    if given.shape != (count,) or (count and given.dtype.kind not in "iu"):
        raise UsageError(f"team must be {count} whole numbers, equal for the agents of one team.")
    return given.astype(np.int64)


def load(
    run: str | os.PathLike[str],
    population: int | str = 0,
    config: Config | type[Config] | None = None,
    *,
    seed: int | None = None,
    trust: bool = False,
) -> Agent:
    """Loads one population of `RUN`, `RUN:best` or `RUN:UPDATE` as an `Agent`, on the CPU.

    `population` is an index or a name. It needs neither Ray nor the environment. Pass `config`
    again if the run's Trinity cannot be imported. `seed` seeds the agent's actions. `trust` lets a
    run from elsewhere import code.
    """
    lineup = Lineup.open(run, trusting(config, trust))
    return agent_of(lineup, find_population(lineup, population, run), seed)


def find_population(lineup: Lineup, population: int | str, run: str | os.PathLike[str]) -> int:
    """The index of a population that has weights."""
    names = [player.name for player in lineup.players]
    if population not in names and population not in range(len(names)):
        raise UsageError(
            f"{run} has no population {population!r}. Give an index from 0 to {len(names) - 1}, "
            f"or one of: {', '.join(names)}.{suggest(str(population), names)}"
        )
    number = names.index(population) if isinstance(population, str) else population
    if lineup.players[number].script is not None:
        raise UsageError(f"Population '{names[number]}' is scripted and has no weights.")
    return number


def agent_of(lineup: Lineup, population: int, seed: int | None = None) -> Agent:
    """An agent in the population's first seat."""
    player = lineup.with_own_acts().players[population]
    first_seat = int(np.argmax(lineup.seats == population)) % max(1, player.spec.indices)
    return Agent(player, bool(lineup.config.mask_key), seed, first_seat)
