"""SOAP's steps for `DeviceSteps`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from forge.populations import soap
from forge.populations.optimisers import TorchOptimiser


class DeviceSoap:
    """Works on copies of the optimisers' states, which cross in one piece for each update."""

    def __init__(self, optimisers: Sequence[TorchOptimiser], table: Tensor) -> None:
        """`table` [populations, size] is like the weights."""
        self._parts: list[tuple[int, Any, Tensor, slice]] = [
            (row, one.optimisers[0], weights, place)
            for row, one in enumerate(optimisers)
            for weights, place in one.parameters
        ]
        self._options = self._parts[0][1].defaults
        self._sizes = [tensor.numel() for tensor in self._on_host()]
        self._numbers, self._change = table.new_zeros(sum(self._sizes)), torch.zeros_like(table)
        views = iter(self._numbers.split(self._sizes))
        self._states = [
            {name: next(views).view_as(one) for name, one in _tensors(state).items()}
            for state in self._host_states()
        ]
        self._taken = [0] * len(optimisers)

    def load(self) -> list[int]:
        self._numbers.copy_(torch.cat([tensor.ravel() for tensor in self._on_host()]))
        for (row, *_), state in zip(self._parts, self._host_states(), strict=True):
            self._taken[row] = state["steps"]
        return self._taken

    def change(self, gradient: Tensor, steps: Tensor, moves: Tensor) -> Tensor:
        paces = torch.cat(soap.paces(self._options["betas"], steps, moves), 1).float()
        for (row, _, _, place), state in zip(self._parts, self._states, strict=True):
            own = gradient[row, place].view_as(state["mean"])
            found = soap.direction(own, state, self._options, paces[row].unbind())
            self._change[row, place] = found.ravel()
        return self._change

    def after_step(self) -> None:
        """Renew the bases that are due. That waits for the device, so no graph can hold it."""
        self._taken = [steps + 1 for steps in self._taken]
        for (row, *_), state in zip(self._parts, self._states, strict=True):
            if self._taken[row] % self._options["every"] == 0:
                soap.renew(state)

    def store(self, steps: list[int]) -> None:
        found = self._numbers.cpu().split(self._sizes)
        for tensor, numbers in zip(self._on_host(), found, strict=True):
            tensor.copy_(numbers.view_as(tensor))
        for (row, *_), state in zip(self._parts, self._host_states(), strict=True):
            state["steps"] = steps[row]

    def _host_states(self) -> list[dict[str, Any]]:
        return [optimiser.state_of(weights) for _, optimiser, weights, _ in self._parts]

    def _on_host(self) -> list[Tensor]:
        return [one for state in self._host_states() for one in _tensors(state).values()]


def _tensors(state: dict[str, Any]) -> dict[str, Tensor]:
    return {name: state[name] for name in sorted(state) if name != "steps"}
