"""Finds out by trial which inputs a policy's outputs depend on."""

import copy

import numpy as np
import torch

from forge import generators
from forge.models.distribution import encoded_actions, sample
from forge.models.model import Model
from forge.models.policy import ACTIONS_KEY, CRITIC_KEY, TEAM_KEY, Outputs
from forge.spaces import Leaf

_TEAMS = np.array([0, 0, 1, 1, 2, 2, 3, 3])
_KEPT = 2


@torch.no_grad()
def mixes_rows(model: Model) -> bool:
    """Whether the first team's outputs change with the inputs of the other teams."""
    generator = np.random.default_rng(0)
    model = _shaken(model, generator)
    first, second = _draw(model, generator), _draw(model, generator)
    answers = []
    for table in first, second:
        for key, array in table.items():
            array[:_KEPT] = first[key][:_KEPT]
        outputs = _outputs(model, table)
        parts = outputs.params, outputs.value, outputs.state
        answers.append(torch.cat([part[:_KEPT].flatten() for part in parts if part is not None]))
    return not torch.allclose(answers[0], answers[1], rtol=1e-4, atol=1e-6, equal_nan=True)


@torch.no_grad()
def looks_ahead(model: Model) -> bool:
    """Whether an autoregressive policy gives other params once it is told all the actions."""
    generator, spec = np.random.default_rng(0), model.spec
    model, obs = _shaken(model, generator), _draw(model, generator) | {TEAM_KEY: _TEAMS}
    mask = np.ones((len(_TEAMS), spec.actions.logits), bool)
    noise = generator.random((len(_TEAMS), spec.action_size), np.float32)
    chooser = model.chooser(lambda _, *given: sample(spec.actions, *given), mask, noise)
    state = obs.pop("@state")
    params = model.act(obs, state, chooser)[0].copy()
    played = map(model.tensor, sample(spec.actions, params, mask, noise)[:2])
    told = model.tensors(obs) | {ACTIONS_KEY: encoded_actions(spec.actions, *played)}
    return not np.allclose(model(told, model.tensor(state)).params, params, 1e-4, 1e-5)


@torch.no_grad()
def ignores_critic(model: Model) -> bool:
    """Whether the values stay the same under another `Inputs.critic`."""
    generator = np.random.default_rng(0)
    model, table = _shaken(model, generator), _draw(model, generator)
    flags = (table[CRITIC_KEY] > 0).astype(np.float32)
    first, second = (_outputs(model, table | {CRITIC_KEY: one}) for one in (flags, 1 - flags))
    return torch.equal(first.value, second.value)


def _outputs(model: Model, table: dict[str, np.ndarray]) -> Outputs:
    """The outputs for drawn inputs, with the same noise and counters in `forward` in each call."""
    obs = model.tensors(table | {TEAM_KEY: _TEAMS})
    with generators.seeded(0):
        return copy.deepcopy(model)(obs, obs.pop("@state"))


def _shaken(model: Model, generator: np.random.Generator) -> Model:
    """A copy with noise on its weights, since a layer that starts at zero would hide a fault."""
    model = copy.deepcopy(model)
    for weights in model.policy.parameters():
        if weights.requires_grad:
            weights.add_(torch.from_numpy(generator.normal(0, 0.05, weights.shape)))
    return model


def _draw(model: Model, generator: np.random.Generator) -> dict[str, np.ndarray]:
    table = {leaf.key: _values(leaf, generator) for leaf in model.spec.leaves}
    for key, size in (CRITIC_KEY, model.spec.critic_size), ("@state", model.state_size):
        table[key] = generator.uniform(-1, 1, (len(_TEAMS), size)).astype(np.float32)
    return table


def _values(leaf: Leaf, generator: np.random.Generator) -> np.ndarray:
    """Small values within the leaf's bounds."""
    low, high = leaf.low.astype(float), leaf.high.astype(float)
    middle = np.clip(0, low, high)
    bounds = np.maximum(low, middle - 3), np.minimum(high, middle + 3)
    values = generator.uniform(*bounds, (len(_TEAMS), *leaf.shape))
    if leaf.dtype.kind == "f":
        return values.astype(np.float32)
    return values.round().astype(leaf.dtype)
