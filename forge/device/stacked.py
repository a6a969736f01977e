"""Several populations' models, run as one with a batched product for each layer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from forge.models.model import Model
from forge.models.policy import Outputs


def stacking_key(model: Model) -> object:
    """A key that is equal for models that can run as one. Only default policies can."""
    if not model.is_default:
        return model
    shapes = tuple((name, tensor.shape) for name, tensor in model.policy.named_parameters())
    return type(model.policy), tuple(model.filtered.items()), shapes


def stacked(models: Sequence[Model]) -> Callable[[dict[str, Tensor], Tensor], Outputs]:
    """(obs, state) -> what each model, as it is now, gives for its own rows [models, N, ...]."""
    first = models[0]

    def run(weights: Any, filters: Any, unit: Tensor, obs: Any, state: Tensor) -> Any:
        policy = functools.partial(torch.func.functional_call, first.policy, weights)
        return _as_tuple(first.run(policy, filters, unit, obs, state), state)

    def run_alone(obs: dict[str, Tensor], state: Tensor) -> Outputs:
        outputs = first({key: seen[0] for key, seen in obs.items()}, state[0])
        *tensors, extras = _as_tuple(outputs, state[0])
        params, value, after = (tensor[None] for tensor in tensors)
        return Outputs(params, value, after, {key: one[None] for key, one in extras.items()})

    if len(models) == 1:
        return run_alone
    weights = _stacked([dict(model.policy.named_parameters()) for model in models])
    filters = _stacked([model.filters for model in models])
    units = torch.stack([model.value_unit for model in models])
    return lambda obs, state: Outputs(*torch.vmap(run)(weights, filters, units, obs, state))


def _as_tuple(outputs: Outputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
    after = state if outputs.state is None else outputs.state.float()
    return outputs.params, outputs.value, after, outputs.extras


def _stacked(tables: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.stack([table[key] for table in tables]) for key in tables[0]}
