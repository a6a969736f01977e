"""A policy with all that it needs to act anywhere as it did in training."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forge.errors import UsageError
from forge.kernels.standardise import standardise_array
from forge.models.entities import entity_lists, shared_gain
from forge.models.general import in_numpy, takes_arrays
from forge.models.gru import UnrolledInputs
from forge.models.moments import FILTER_LIMIT, Moments, standardise
from forge.models.outliers import observed_moments
from forge.models.policy import (
    CRITIC_KEY,
    INDEX_KEY,
    TEAM_KEY,
    Inputs,
    Outputs,
    Spec,
    TeamInputs,
    is_image,
)
from forge.models.survival import ENCODED_KEY, SurvivalPolicy
from forge.spaces import Table

RETURNS_KEY = "@returns"


@dataclass
class Weights:
    """A model's numbers, as they travel."""

    flat: np.ndarray
    moments: dict[str, Moments]


class Model:
    """Wraps a policy with its observation filter, its value scale, a device and a precision.

    The parameters and floating-point buffers of the policy, and of an algorithm's `heads`, are
    views of the one vector `flat`, so that weights and gradients travel as one array.
    """

    def __init__(
        self,
        policy: nn.Module,
        spec: Spec,
        filtered: bool,
        device: str = "cpu",
        precision: str = "float32",
        heads: dict[str, nn.Module] | None = None,
        architecture: int = 1,
    ) -> None:
        _refuse_unsteady_layers(policy)
        self.policy, self.spec, self.device = policy.to(device), spec, torch.device(device)
        self.heads = nn.ModuleDict(heads).to(device)
        self.state_size: int = getattr(policy, "state_size", 0)
        self.by_team = getattr(policy, "by_team", False) is True
        self.is_default = type(policy).__module__.startswith("forge.")
        """Not their subclasses, whose `forward` may expect one step and one population."""
        self._half = precision == "bfloat16"
        self._takes_arrays = self.device.type == "cpu" and takes_arrays(policy)
        boxes = [leaf for leaf in spec.leaves if not leaf.categorical and not is_image(leaf)]
        self.filtered = {leaf.key: leaf.shape for leaf in boxes if filtered}
        """The shapes of the leaves that are standardised, by key."""
        self._lists = entity_lists(spec) if filtered and architecture >= 2 else []
        marks = {one.marks for one in self._lists}
        self.filtered = {key: shape for key, shape in self.filtered.items() if key not in marks}
        self.filtered |= {CRITIC_KEY: (spec.critic_size,)} if spec.critic_size else {}
        # These change in place only, since a CUDA graph keeps reading the same memory.
        self.filters = {
            k: torch.zeros(2, *size, device=device) for k, size in self.filtered.items()
        }
        """Each filtered leaf's mean and gain."""
        self.value_unit = torch.ones((), device=device)
        """`value_scale` as a tensor."""
        self.set_moments({})
        self._check_outputs()
        whole = nn.ModuleList([policy, self.heads])
        buffers = [buffer for buffer in whole.buffers() if buffer.is_floating_point()]
        self._tensors: list[Tensor] = [*whole.parameters(), *buffers]
        self.flat = torch.cat([tensor.detach().float().ravel() for tensor in self._tensors])
        self._views = self.flat.split([tensor.numel() for tensor in self._tensors])
        self.tie()
        for layer in whole.modules() if self.device.type != "cpu" else ():
            if isinstance(layer, nn.RNNBase):
                vars(layer)["flatten_parameters"] = _keep_parameters

    def __call__(
        self,
        obs: dict[str, Tensor],
        state: Tensor,
        steps: Sequence[int] = (),
        head: str | None = None,
    ) -> Outputs:
        """Run the policy on raw observations. The value is in the rewards' own units.

        With `steps`, the rows follow lives through time, as `GRU.unroll` describes. `head` names a
        copy of the policy among the heads, such as a target network, to run in its place.
        """
        if steps and not self.is_default:
            return self._step_by_step(obs, state, steps, head)
        policy = self.policy if head is None else self.heads[head]
        return self.run(policy, self.filters, self.value_unit, obs, state, steps)

    def run(
        self,
        policy: Callable[[Inputs], Outputs],
        filters: dict[str, Tensor],
        value_unit: Tensor,
        obs: dict[str, Tensor],
        state: Tensor,
        steps: Sequence[int] = (),
    ) -> Outputs:
        """As a call, but with the numbers of any model of this kind."""
        obs = dict(obs)
        if CRITIC_KEY not in obs or obs[CRITIC_KEY].shape[1] != self.spec.critic_size:
            obs[CRITIC_KEY] = state.new_zeros(sum(steps) or state.shape[0], self.spec.critic_size)
        for key, (mean, gain) in filters.items():
            obs[key] = standardise(obs[key], mean, gain)
        given, marks = (obs, state, obs.pop(CRITIC_KEY)), obs.pop(TEAM_KEY, None)
        inputs = UnrolledInputs(*given, tuple(steps)) if steps else Inputs(*given)
        if self.by_team:
            inputs = TeamInputs(*given, self._teams(marks))
        with self._autocast():
            outputs = policy(inputs)
        outputs.params = outputs.params.float()
        outputs.value = outputs.value.float().reshape(-1) * value_unit
        return outputs

    def act(self, obs: Table, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A call on arrays, without autograd: params, values and next states."""
        if type(self.policy) is SurvivalPolicy and self.device.type == "cpu" and not self.filters:
            heads = self.policy.in_numpy(obs, self._half)
            if heads is not None:
                return heads[:, :-1], heads[:, -1] * np.float32(self.value_scale), state
        if self._takes_arrays and (both := self._in_numpy(obs)):
            return both[0], both[1] * np.float32(self.value_scale), state
        outputs = self(self.tensors(obs), self.tensor(state))
        after = state if outputs.state is None else outputs.state.float().cpu().numpy()
        return outputs.params.cpu().numpy(), outputs.value.cpu().numpy(), after

    def alone(self, obs: Table) -> dict[str, Tensor]:
        """Tensors for made-up observations, of which each is an agent without teammates."""
        rows = np.arange(len(next(iter(obs.values()))))
        return self.tensors(obs | {TEAM_KEY: rows})

    def standardised(self, key: str, seen: Tensor) -> Tensor:
        """One entry of an observation as the policy gets it, for a head that reads it too."""
        return standardise(seen, *self.filters[key]) if key in self.filters else seen

    def encoded(self, obs: dict[str, Tensor], keep_raw: bool) -> dict[str, Tensor]:
        """Observations with the policy's first, weightless stage done, if it has one.

        That stage is then the same for all populations, and is not done again in learning.
        """
        if type(self.policy) is not SurvivalPolicy:
            return obs
        with self._autocast():
            features = self.policy.encoder(obs)
        kept = obs.keys() if keep_raw else obs.keys() & {INDEX_KEY, CRITIC_KEY}
        return {key: obs[key] for key in kept} | {ENCODED_KEY: features}

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the model's device."""
        if self.device.type == "cpu":
            return torch.from_numpy(array)
        return torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)

    def tensors(self, table: Table) -> dict[str, Tensor]:
        return {key: self.tensor(array) for key, array in table.items()}

    def gradient(self, loss: Tensor) -> np.ndarray:
        """The gradient of a scalar with respect to `flat`."""
        return gradients_of([self], loss)[0].cpu().numpy()

    def trainable(self) -> np.ndarray:
        """Which entries of `flat` may change."""
        flags = [tensor.requires_grad for tensor in self._tensors]
        return np.repeat(flags, [tensor.numel() for tensor in self._tensors])

    def places(self) -> list[tuple[Tensor, slice]]:
        """The parameters that learn, each with its place in `flat`."""
        stops = itertools.accumulate(tensor.numel() for tensor in self._tensors)
        pairs = zip(self._tensors, stops, strict=True)
        return [(one, slice(stop - one.numel(), stop)) for one, stop in pairs if one.requires_grad]

    def weights(self) -> Weights:
        return Weights(self.flat.cpu().numpy().copy(), self.moments)

    def set_flat(self, flat: np.ndarray | Tensor) -> None:
        if not self.is_default:
            self.tie()
        if isinstance(flat, Tensor):
            self.flat.copy_(flat)
        elif self.device.type == "cpu":
            self.flat.numpy()[:] = flat
        else:
            self.flat.copy_(self.tensor(flat.copy()))

    def set_moments(self, moments: dict[str, Moments]) -> None:
        """Set the filter, by leaf key, and the value scale, from `RETURNS_KEY`."""
        self.moments = moments
        for key, shape in self.filtered.items():
            seen = moments.get(key, Moments(1, 0.0, 1.0))
            pair = seen.mean, 1 / np.sqrt(seen.variance + 1e-8)
            if any(one.leaf.key == key and one.is_padded(moments) for one in self._lists):
                pair = 0.0, shared_gain(seen, shape)
            self.filters[key].copy_(self.tensor(np.array([np.full(shape, part) for part in pair])))
        returns = moments.get(RETURNS_KEY, Moments())
        # The root mean square, as the deviation of a steady stream of rewards is zero.
        self.value_scale = float(np.sqrt(returns.variance + returns.mean**2)) or 1.0
        self.value_unit.fill_(self.value_scale)

    def measure(self, obs: Table, rows: np.ndarray) -> dict[str, Moments]:
        """What some rows of a rollout add to the filter."""
        moments = {
            key: observed_moments(key, obs[key], rows, self.moments.get(key, Moments()))
            for key in self.filtered
        }
        for one in self._lists:
            moments |= one.look_for_padding(obs, rows, self.moments)
        return moments

    @property
    def padding_keys(self) -> dict[str, str]:
        """For each leaf that may or may not be a padded list, the key of the moments that tell."""
        return {one.leaf.key: one.padding_key for one in self._lists if not one.is_certain}

    def export(self) -> dict[str, Any]:
        """A copy for a checkpoint."""
        return {
            "tensors": _arrays(self.policy),
            "heads": _arrays(self.heads),
            "moments": {key: moments.export() for key, moments in self.moments.items()},
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Take over what `export` gave. With `heads` None, the heads stay as they are."""
        self._load(self.policy, saved["tensors"])
        if (heads := saved.get("heads", {})) is not None:
            self._load(self.heads, heads)
        self.set_moments({key: Moments(*parts) for key, parts in saved["moments"].items()})

    def tie(self) -> None:
        """Make each tensor a view of `flat`, with its values, if it has moved elsewhere."""
        for tensor, view in zip(self._tensors, self._views, strict=True):
            if tensor.data_ptr() != view.data_ptr() or tensor.dtype != view.dtype:
                tensor.data = view.view(tensor.shape).copy_(tensor.data)

    def _teams(self, marks: Tensor | None) -> Tensor:
        if marks is None:
            raise UsageError(
                f"{type(self.policy).__name__} takes its team's agents together (by_team), so it "
                "cannot be run for single agents. Play it with forge.evaluate or in a tournament."
            )
        return marks.unique(return_inverse=True)[1]

    def _load(self, module: nn.Module, arrays: Table) -> None:
        ours = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
        theirs = {name: array.shape for name, array in arrays.items()}
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                raise UsageError(
                    f"The saved weights do not fit population '{self.spec.population}': '{name}' "
                    f"is {theirs.get(name, 'absent')} there and {ours.get(name, 'absent')} here. "
                    "Use the saved run's env, combat, hidden, recurrent, critic and trinity."
                )
        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})

    def _in_numpy(self, obs: Table) -> tuple[np.ndarray, np.ndarray] | None:
        if self.spec.critic_size != (obs[CRITIC_KEY].shape[1] if CRITIC_KEY in obs else 0):
            return None
        seen = dict(obs)
        for key, pair in self.filters.items():
            mean, gain = pair.numpy()
            seen[key] = standardise_array(obs[key], mean, gain, FILTER_LIMIT)
        return in_numpy(self.policy, seen, self._half)

    def _step_by_step(
        self, obs: dict[str, Tensor], state: Tensor, steps: Sequence[int], head: str | None
    ) -> Outputs:
        parts, start = [], 0
        for count in steps:
            now = {key: seen[start : start + count] for key, seen in obs.items()}
            parts.append(self(now, state[:count], head=head))
            state, start = parts[-1].state.float(), start + count  # type: ignore[union-attr]
        return joined(parts, 0)

    def _autocast(self) -> contextlib.AbstractContextManager:
        if self._half:
            return torch.autocast(self.device.type, torch.bfloat16)
        return contextlib.nullcontext()

    def _check_outputs(self) -> None:
        rows, name = 2, type(self.policy).__name__
        obs = self.spec.observations.allocate(rows)
        if self.spec.indices:
            obs[INDEX_KEY] = np.zeros(rows, np.int64)
        inputs = Inputs(
            self.tensors(obs),
            torch.zeros(rows, self.state_size, device=self.device),
            torch.zeros(rows, self.spec.critic_size, device=self.device),
        )
        inputs.obs |= {key: inputs.obs[key].float() for key in self.filters if key in obs}
        if self.by_team:
            team = torch.zeros(rows, dtype=torch.long, device=self.device)
            inputs = TeamInputs(**vars(inputs), team=team)
        given = [*inputs.obs.values(), inputs.state]
        with torch.no_grad():
            outputs = self.policy(inputs)
        if any(tensor._version for tensor in given):
            raise UsageError(f"{name} edits its inputs in place, and they belong to the rollout.")
        if not isinstance(outputs, Outputs):
            raise UsageError(f"{name}.forward must return forge.Outputs(params, value).")
        state = inputs.state[:, :0] if outputs.state is None else outputs.state
        for field, tensor, shapes in (
            ("params", outputs.params, [(rows, self.spec.output_size)]),
            ("value", outputs.value, [(rows,), (rows, 1)]),
            ("state (see state_size)", state, [(rows, self.state_size)]),
        ):
            if tuple(tensor.shape) not in shapes:
                raise UsageError(
                    f"For {rows} agents, {name} gave {field} of shape {tuple(tensor.shape)}. "
                    f"It must be {shapes[0]}."
                )


def gradients_of(models: Sequence[Model], loss: Tensor) -> list[Tensor]:
    """The gradient of a scalar with respect to each model's `flat`."""
    learning = [tensor for model in models for tensor in model._tensors if tensor.requires_grad]
    found = iter(torch.autograd.grad(loss, learning, materialize_grads=True))

    def part(tensor: Tensor) -> Tensor:
        gradient = next(found) if tensor.requires_grad else torch.zeros_like(tensor)
        return gradient.detach().reshape(-1)  # in torch 2.6, the zeros of an unused weight need it

    return [torch.cat([part(tensor) for tensor in model._tensors]) for model in models]


def joined(steps: Sequence[Outputs], axis: int) -> Outputs:
    """The outputs of several steps as one, without their states."""
    extras = {key: torch.cat([step.extras[key] for step in steps], axis) for key in steps[0].extras}
    params, values = (torch.cat([getattr(s, k) for s in steps], axis) for k in ("params", "value"))
    return Outputs(params, values, None, extras)


def _keep_parameters() -> None:
    """cuDNN's `flatten_parameters` would move a layer's weights off `flat`, where steps land."""


def _arrays(module: nn.Module) -> Table:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def _refuse_unsteady_layers(policy: nn.Module) -> None:
    if not isinstance(policy, nn.Module) or not list(policy.parameters()):
        raise UsageError(f"A policy must be a torch module with parameters, not {policy!r}.")
    for name, layer in policy.named_modules():
        if (
            isinstance(layer, nn.modules.batchnorm._BatchNorm | nn.RReLU)
            or getattr(layer, "track_running_stats", False)
            or (isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p)
            or (isinstance(layer, nn.MultiheadAttention | nn.RNNBase) and layer.dropout)
        ):
            raise UsageError(
                f"The layer '{name}' ({type(layer).__name__}) makes acting and learning disagree. "
                "Use LayerNorm for batch norm, and no dropout."
            )
