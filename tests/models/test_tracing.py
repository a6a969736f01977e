"""The policies as graphs: recorded once, then run on other observations and other weights."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from forge import Inputs, Spec
from forge.envs.survival import Survival
from forge.kernels.guard import can_compile
from forge.models import GeneralPolicy, SurvivalPolicy
from forge.models.filters import standardise
from projekt.policy import AttentionPolicy

VECTOR, CHOICE = spaces.Box(-9, 9, (6,)), spaces.Discrete(3)
MIXED = spaces.Dict(
    {
        "image": spaces.Box(0, 255, (9, 9, 3), np.uint8),
        "kinds": spaces.MultiDiscrete([2, 3], start=[5, -1]),
        "place": spaces.Discrete(4),
        "switches": spaces.MultiBinary(2),
        "vector": VECTOR,
    }
)


def survival(combat, **more):
    team = Survival(combat=combat).teams[0]
    return Spec(team.observation_space, team.action_space, **more)


CASES = {
    "vector": lambda: (GeneralPolicy, Spec(VECTOR, CHOICE)),
    "mixed": lambda: (GeneralPolicy, Spec(MIXED, VECTOR, critic_size=5, indices=3), 16, True),
    "foraging": lambda: (SurvivalPolicy, survival(False), 16),
    "combat": lambda: (SurvivalPolicy, survival(True, critic_size=5, indices=3), 16, True),
    "attention": lambda: (AttentionPolicy, survival(True), 16, 8),
}


class Deployed(nn.Module):
    """A policy behind a filter, from tensors to tensors."""

    def __init__(self, kind, spec, *sizes):
        super().__init__()
        self.policy, self.spec, self.rng = kind(spec, *sizes), spec, np.random.default_rng(0)
        self.mean, self.gain = nn.Buffer(torch.tensor(0.5)), nn.Buffer(torch.tensor(7.0))

    def forward(self, state, critic, *leaves):
        obs = {leaf.key: values for leaf, values in zip(self.spec.leaves, leaves, strict=True)}
        found = self.policy(Inputs(obs, state, standardise(critic, self.mean, self.gain)))
        return found.params, found.value, state if found.state is None else found.state

    def example(self, rows):
        leaves = []
        for leaf in self.spec.leaves:
            low, high = (bound.astype(int) for bound in (leaf.low, leaf.high))
            values = self.rng.integers(low, high + 1, (rows, *leaf.shape))
            leaves.append(torch.from_numpy(values.astype(leaf.dtype)))
        widths = self.policy.state_size, self.spec.critic_size
        return *(torch.randn(rows, width) for width in widths), *leaves


def trace(module, example):
    return torch.jit.trace(module, example, check_trace=False)


def export(module, example):
    rows = {0: torch.export.Dim("rows", min=1)}
    shapes = rows, rows, (rows,) * (len(example) - 2)
    return torch.export.export(module, example, dynamic_shapes=shapes).module()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
@pytest.mark.parametrize(("record", "rows"), [(trace, 1), (trace, 300), (export, 300)])
@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_a_recorded_policy_follows_any_batch_and_new_weights(case, record, rows):
    torch.manual_seed(0)
    eager = Deployed(*CASES[case]())
    example = eager.example(rows)
    eager(*example)  # so that whatever the layers keep between calls is there
    recorded = record(eager, example)
    for size in 1, 3, 3000:
        given = eager.example(size)
        torch.testing.assert_close(recorded(*given), eager(*given), atol=1e-4, rtol=1e-4)
        for weight in eager.parameters():
            weight += 0.02 * torch.randn_like(weight)


def test_the_guard_refuses_other_devices_and_transforms():
    values = torch.ones(2, 3)
    assert can_compile(values)
    assert not can_compile(values.to("meta"))
    assert not torch.func.vmap(lambda row: row * can_compile(row))(values).any()
