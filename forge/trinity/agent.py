"""A saved policy, to act with outside Forge."""

import os
from typing import Any

import numpy as np
import torch
from torch import nn

from forge.config import Config
from forge.envs.masks import flat_mask, split_observation
from forge.errors import EnvError, UsageError, suggest
from forge.models.distribution import sample
from forge.models.model import Model
from forge.models.policy import INDEX_KEY
from forge.trinity.cast import Cast


class Agent:
    """One agent: a policy with its filter, and the recurrent state of one life."""

    def __init__(self, model: Model, seed: int | None = None, index: int = 0) -> None:
        self._model, self._index = model, index
        self._generator = np.random.default_rng(seed)
        self.spec = model.spec
        if model.spec.indices and not 0 <= index < model.spec.indices:
            raise UsageError(f"index must be from 0 to {model.spec.indices - 1}, not {index}.")
        self.reset()

    @property
    def module(self) -> nn.Module:
        """The policy's torch module. It expects filtered observations."""
        return self._model.policy

    def reset(self) -> None:
        """Start a new life."""
        self._state = torch.zeros(1, self._model.state_size)

    def spawn(self, index: int | None = None) -> "Agent":
        """Another agent with the same policy, at the start of its life.

        `index` is its place in the environment, for a run with `agent_index`.
        """
        seed = int(self._generator.integers(2**63))
        return Agent(self._model, seed, self._index if index is None else index)

    def act(self, observation: Any, mask: Any = None, deterministic: bool = False) -> Any:
        """An action of the action space, for one observation as the environment gives it.

        `mask` has one entry per choice of each branch. By default it is the observation's
        "action_mask", if there is one.
        """
        layout = self.spec.actions
        legal = self._legal(split_observation(observation)[1] if mask is None else mask)
        outputs = self._forward(observation)
        if outputs.state is not None:
            self._state = outputs.state
        width = len(layout.branches) + layout.dimensions
        noise = None if deterministic else self._generator.random((1, width), np.float32)
        choices, draws, _ = sample(layout, outputs.params.contiguous().numpy(), legal, noise)
        return layout.read(layout.decode(choices, draws), 0)

    def value(self, observation: Any) -> float:
        """The expected discounted return. A centralised critic gets zeros for what it lacks."""
        return float(self._forward(observation).value)

    @torch.no_grad()
    def _forward(self, observation: Any) -> Any:
        layout = self.spec.observations
        table = layout.allocate(1)
        try:
            layout.write(table, 0, split_observation(observation)[0])
        except EnvError as error:
            raise UsageError(f"The observation does not fit {layout.space}: {error}.") from None
        for key, array in table.items():
            if not np.isfinite(array).all():
                raise UsageError(f"The observation's key '{key}' is NaN or infinite.")
        if self.spec.indices:
            table[INDEX_KEY] = np.array([self._index])
        return self._model(self._model.tensors(table), self._state)

    def _legal(self, mask: Any) -> np.ndarray:
        layout = self.spec.actions
        if mask is None:
            return np.ones((1, layout.logits), bool)
        try:
            legal = flat_mask(layout, mask).astype(bool)
        except EnvError as error:
            raise UsageError(f"The mask does not fit {layout.space}: {error}.") from None
        if not all(part.any() for part in np.split(legal, np.cumsum(layout.branches)[:-1])):
            raise UsageError("The mask leaves no legal action.")
        return legal[None]


def load(
    run: str | os.PathLike[str],
    population: int | str = 0,
    config: Config | type[Config] | None = None,
    *,
    seed: int | None = None,
) -> Agent:
    """One population of `RUN`, `RUN:best` or `RUN:UPDATE`, by index or name, on the CPU.

    It needs neither Ray nor the environment. Pass `config` again if the run's Trinity cannot
    be imported. `seed` seeds the agent's actions.
    """
    cast = Cast.open(run, config)
    players = cast.players
    names = [player.name for player in players]
    if population not in names and population not in range(len(names)):
        raise UsageError(
            f"{run} has no population {population!r}. Give an index from 0 to {len(names) - 1}, "
            f"or one of: {', '.join(names)}.{suggest(str(population), names)}"
        )
    number = names.index(population) if isinstance(population, str) else population
    player = players[number]
    if player.script is not None:
        raise UsageError(f"Population '{player.name}' is scripted and has no weights.")
    first_seat = int(np.argmax(cast.seats == number)) % max(1, player.spec.indices)
    return Agent(player.make_model(), seed, first_seat)
