"""Lets a run's own `Sword.act` choose for its players in a tournament and in a loaded agent."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from forge.config import Config
from forge.experience.rollout import take
from forge.populations.players import Player
from forge.trinity.messages import NO_SLOTS, Choice, Turn
from forge.trinity.networks import equal_runs
from forge.trinity.sword import Sword

_STATE_KEY = "sword"


def with_acting_state(models: list[Any], state: dict[str, Any] | None) -> list[Any]:
    """Saved models, the first of them with the `state` that a Sword's own `act` may read."""
    if state is not None:
        next(filter(None, models))[_STATE_KEY] = state
    return models


def acting_state(players: Sequence[Player]) -> dict[str, Any] | None:
    """A copy of what `with_acting_state` put into their saved models."""
    saved = next((one.saved for one in players if one.saved), {})
    return copy.deepcopy(saved.get(_STATE_KEY))


@dataclasses.dataclass(frozen=True)
class OwnAct:
    """The recipe for a run's own Sword, to act for one `population` of its `players`."""

    sword: type[Sword]
    config: Config
    players: Sequence[Player]
    population: int

    def build(self, seed: int) -> Callable[[Turn], Choice]:
        """The Sword's `act` for this population, whichever index the turn gives it."""
        config = self.config.replace(device="cpu", precision="float32", topology="native")
        groups = np.zeros(len(self.players), int)
        sword = self.sword(config, self.players, groups, NO_SLOTS, seed, None)
        sword.state = acting_state(self.players) or sword.state
        return functools.partial(self._act, sword)

    @torch.no_grad()
    def _act(self, sword: Sword, turn: Turn) -> Choice:
        population = np.full(len(turn.population), self.population, np.int16)
        width = sword.models[self.population].state_size
        choice = sword.act(
            dataclasses.replace(turn, population=population, state=turn.state[:, :width])
        )
        state = np.zeros_like(turn.state)
        state[:, :width] = choice.state
        return dataclasses.replace(choice, state=state)


class GuestSword(Sword):
    """Plays for the players of several runs, each through its `own_act` if it has one."""

    def __init__(self, config: Config, players: Sequence[Player], *args: Any) -> None:
        super().__init__(config, players, *args)
        *_, seed, _ = args
        self._own = {i: one.own_act.build(seed + i) for i, one in enumerate(players) if one.own_act}

    def act(self, turn: Turn) -> Choice:
        if not self._own:
            return super().act(turn)
        parts = []
        for player, rows in equal_runs(turn.population):
            noise = None if turn.noise is None else turn.noise[rows]
            arrays = turn.mask[rows], turn.population[rows], turn.state[rows]
            choice = self._own.get(player, super().act)(Turn(take(turn.obs, rows), *arrays, noise))
            parts.append(vars(choice).values())
        return Choice(*map(np.concatenate, zip(*parts, strict=True)))
