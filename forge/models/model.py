"""A policy with all that it needs to act anywhere as it did in training."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forge.errors import UsageError
from forge.models.moments import Moments, standardise
from forge.models.policy import CRITIC_KEY, Inputs, Outputs, Spec, is_image
from forge.spaces import Table

RETURNS_KEY = "@returns"


@dataclass
class Weights:
    """A model's numbers, as they travel."""

    flat: np.ndarray
    moments: dict[str, Moments]


class Model:
    """Wraps a policy with its observation filter, its value scale, a device and a precision.

    The policy's parameters and floating-point buffers are views of the one vector `flat`, so
    that weights and gradients travel as one array.
    """

    def __init__(
        self,
        policy: nn.Module,
        spec: Spec,
        filtered: bool,
        device: str = "cpu",
        precision: str = "float32",
    ) -> None:
        _refuse_unsteady_layers(policy)
        self.policy, self.spec, self.device = policy.to(device), spec, torch.device(device)
        self.state_size: int = getattr(policy, "state_size", 0)
        # Not inherited, since a subclass's `forward` may expect one step at a time.
        self._unrolls: bool = vars(type(policy)).get("_unrolls", False)
        self._half = precision == "bfloat16"
        boxes = [leaf for leaf in spec.leaves if not leaf.categorical and not is_image(leaf)]
        self.filtered = {leaf.key: leaf.shape for leaf in boxes if filtered}
        """The shapes of the leaves that are standardised, by key."""
        self.filtered |= {CRITIC_KEY: (spec.critic_size,)} if spec.critic_size else {}
        self.set_moments({})
        self._check_outputs()
        buffers = [buffer for buffer in policy.buffers() if buffer.is_floating_point()]
        self._tensors: list[Tensor] = [*policy.parameters(), *buffers]
        self.flat = torch.cat([tensor.detach().float().ravel() for tensor in self._tensors])
        views = self.flat.split([tensor.numel() for tensor in self._tensors])
        for tensor, view in zip(self._tensors, views, strict=True):
            tensor.data = view.view(tensor.shape)

    def __call__(self, obs: dict[str, Tensor], state: Tensor, steps: Sequence[int] = ()) -> Outputs:
        """Run the policy on raw observations. The value is in the rewards' own units.

        With `steps`, the rows follow lives through time, as `Memory.unroll` describes.
        """
        if steps and not self._unrolls:
            return self._step_by_step(obs, state, steps)
        obs = dict(obs)
        if CRITIC_KEY not in obs or obs[CRITIC_KEY].shape[1] != self.spec.critic_size:
            obs[CRITIC_KEY] = state.new_zeros(sum(steps) or len(state), self.spec.critic_size)
        for key, (mean, gain) in self._filters.items():
            obs[key] = standardise(obs[key], mean, gain)
        critic = obs.pop(CRITIC_KEY)
        with self._autocast():
            outputs: Outputs = self.policy(Inputs(obs, state, critic, tuple(steps)))
        outputs.params, outputs.value = outputs.params.float(), outputs.value.float().reshape(-1)
        if self.value_scale != 1:
            outputs.value = outputs.value * self.value_scale
        return outputs

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the model's device."""
        if self.device.type == "cpu":
            return torch.from_numpy(array)
        return torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)

    def tensors(self, table: Table) -> dict[str, Tensor]:
        return {key: self.tensor(array) for key, array in table.items()}

    def gradient(self, loss: Tensor) -> np.ndarray:
        """The gradient of a scalar with respect to `flat`."""
        learning = [tensor for tensor in self._tensors if tensor.requires_grad]
        found = iter(torch.autograd.grad(loss, learning, materialize_grads=True))
        parts = [next(found) if t.requires_grad else torch.zeros_like(t) for t in self._tensors]
        return torch.cat([part.reshape(-1) for part in parts]).cpu().numpy()

    def trainable(self) -> np.ndarray:
        """Which entries of `flat` may change."""
        flags = [tensor.requires_grad for tensor in self._tensors]
        return np.repeat(flags, [tensor.numel() for tensor in self._tensors])

    def weights(self) -> Weights:
        return Weights(self.flat.cpu().numpy().copy(), self.moments)

    def set_flat(self, flat: np.ndarray) -> None:
        if self.device.type == "cpu":
            self.flat.numpy()[:] = flat
        else:
            self.flat.copy_(self.tensor(flat.copy()))

    def set_moments(self, moments: dict[str, Moments]) -> None:
        """Set the filter, by leaf key, and the value scale, from `RETURNS_KEY`."""
        self.moments = moments
        self._filters = {}
        for key, shape in self.filtered.items():
            seen = moments.get(key, Moments(1, 0.0, 1.0))
            pair = seen.mean, 1 / np.sqrt(seen.variance + 1e-8)
            self._filters[key] = [self.tensor(np.full(shape, part, np.float32)) for part in pair]
        returns = moments.get(RETURNS_KEY, Moments())
        # The root mean square, as the deviation of a steady stream of rewards is zero.
        self.value_scale = float(np.sqrt(returns.variance + returns.mean**2)) or 1.0

    def export(self) -> dict[str, Any]:
        """A copy for a checkpoint."""
        named = self.policy.state_dict().items()
        return {
            "tensors": {name: tensor.cpu().numpy().copy() for name, tensor in named},
            "moments": {key: moments.export() for key, moments in self.moments.items()},
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Take over what `export` gave, or name the first tensor that does not fit."""
        ours = {name: tuple(tensor.shape) for name, tensor in self.policy.state_dict().items()}
        theirs = {name: array.shape for name, array in saved["tensors"].items()}
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                raise UsageError(
                    f"The saved weights do not fit population '{self.spec.population}': '{name}' "
                    f"is {theirs.get(name, 'absent')} there and {ours.get(name, 'absent')} here. "
                    "Use the saved run's env, combat, hidden, recurrent, critic and trinity."
                )
        self.policy.load_state_dict({k: torch.tensor(v) for k, v in saved["tensors"].items()})
        self.set_moments({key: Moments(*parts) for key, parts in saved["moments"].items()})

    def _step_by_step(self, obs: dict[str, Tensor], state: Tensor, steps: Sequence[int]) -> Outputs:
        parts, start = [], 0
        for count in steps:
            now = {key: seen[start : start + count] for key, seen in obs.items()}
            parts.append(self(now, state[:count]))
            state, start = parts[-1].state.float(), start + count  # type: ignore[union-attr]
        extras = {key: torch.cat([part.extras[key] for part in parts]) for key in parts[0].extras}
        params, values = (torch.cat([getattr(p, k) for p in parts]) for k in ("params", "value"))
        return Outputs(params, values, None, extras)

    def _autocast(self) -> contextlib.AbstractContextManager:
        if self._half:
            return torch.autocast(self.device.type, torch.bfloat16)
        return contextlib.nullcontext()

    def _check_outputs(self) -> None:
        rows, name = 2, type(self.policy).__name__
        obs = {
            leaf.key: np.full((rows, *leaf.shape), np.clip(0, leaf.low, leaf.high), leaf.dtype)
            for leaf in self.spec.leaves
        }
        obs = {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in obs.items()}
        inputs = Inputs(
            self.tensors(obs),
            torch.zeros(rows, self.state_size, device=self.device),
            torch.zeros(rows, self.spec.critic_size, device=self.device),
        )
        inputs.obs |= {key: inputs.obs[key].float() for key in self._filters if key in obs}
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
