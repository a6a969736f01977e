"""A policy with its filter, masks and action scaling, as one torch module to export."""

import numpy as np
import torch
from torch import Tensor, nn

from forge.models.policy import INDEX_KEY, Inputs, Outputs, Spec, TeamInputs
from forge.models.tensor_actions import TensorActions
from forge.populations.players import Player
from forge.spaces import Leaf, Table

ILLEGAL = -1e30
"""The logit of a choice that the mask forbids."""


class _OneTeam(TeamInputs):
    """A batch that is one team, so that no shape depends on the data."""

    def mates(self, values: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.arange(values.shape[0])
        present = rows[:, None] != rows
        return values * present[(..., *[None] * (values.dim() - 1))], present


class Graph(nn.Module):
    """From a dict of inputs to a dict of outputs. `export_policy` lists both."""

    def __init__(self, player: Player, masked: bool) -> None:
        super().__init__()
        self._model = model = player.make_model()
        self.by_team, model.by_team = model.by_team, False  # `_decide` makes the team
        self._squash, self._spec = player.algorithm.squash, model.spec
        self._actions = TensorActions(model.spec.actions, model.device)
        self.policy = model.policy.requires_grad_(False)
        for tensor in (*self.policy.parameters(), *self.policy.buffers()):
            # As views of one vector, they would take the algorithm's heads into the file.
            tensor.data = tensor.data.clone()

        spec, layout = model.spec, model.spec.actions
        besides = {"mask": masked, "state": model.state_size, INDEX_KEY: spec.indices > 1}
        self._besides = [name for name, applies in besides.items() if applies]
        figures = {
            "logits": layout.logits,
            "mean": layout.dimensions,
            "value": True,
            "next_state": model.state_size,
        }
        self.outputs = [*map(action_name, layout.leaves)]
        self.outputs += [name for name, applies in figures.items() if applies]
        self._leaves = _input_names(spec, {*self._besides, *self.outputs})

    def inputs(self, obs: Table, mask: np.ndarray, state: np.ndarray, index: np.ndarray) -> Table:
        """The file's inputs, under its names and in its dtypes. All arrays are [N, ...]."""
        given = {"mask": mask, "state": state, INDEX_KEY: index.astype(np.int64)}
        seen = {name: obs[leaf.key].astype(leaf.dtype) for name, leaf in self._leaves.items()}
        return seen | {name: given[name].copy() for name in self._besides}

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        model, layout = self._model, self._spec.actions
        obs = {
            leaf.key: inputs[name].float() if leaf.dtype.kind == "f" else inputs[name]
            for name, leaf in self._leaves.items()
        }
        rows = next(iter(obs.values())).shape[0]
        given = {
            "state": torch.zeros(rows, 0),
            INDEX_KEY: torch.zeros(rows, dtype=torch.int64),
        } | {name: inputs[name] for name in self._besides}
        if self._spec.indices:
            obs[INDEX_KEY] = given[INDEX_KEY]
        answer = model.run(self._decide, model.filters, model.value_unit, obs, given["state"])

        logits, mean = answer.params[:, : layout.logits], answer.params[:, layout.logits :]
        mean = mean[:, : layout.dimensions]
        if "mask" in given:
            logits = torch.where(given["mask"], logits, ILLEGAL)
        choices = torch.zeros(rows, 0, dtype=torch.int64)
        if layout.logits:
            branches = logits.split(layout.branches.tolist(), 1)
            choices = torch.stack([branch.argmax(1) for branch in branches], 1)
        actions = self._actions.decode(choices, self._squash(mean))
        found = {action_name(leaf): actions[leaf.key] for leaf in layout.leaves}
        found |= {"logits": logits, "mean": mean, "value": answer.value}
        found["next_state"] = given["state"] if answer.state is None else answer.state
        return {name: found[name] for name in self.outputs}

    def _decide(self, inputs: Inputs) -> Outputs:
        if self.by_team:
            team = torch.zeros(inputs.state.shape[0], dtype=torch.int64)
            inputs = _OneTeam(inputs.obs, inputs.state, inputs.critic, team)
        return self.policy(inputs)


def action_name(leaf: Leaf) -> str:
    return f"action.{leaf.key}" if leaf.path else "action"


def _input_names(spec: Spec, taken: set[str]) -> dict[str, Leaf]:
    """The observation's leaves by input name: the key, after "obs." if that name is taken."""
    leaves, names = spec.observations.leaves, {}
    for leaf in leaves:
        name, others = leaf.key, {one.key for one in leaves if one is not leaf}
        while name in taken or name in others or name in names:
            name = f"obs.{name}"
        names[name] = leaf
    return names
