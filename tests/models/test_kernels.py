import numpy as np
import pytest
import torch

from forge.models.activation import Tanh
from forge.models.memory import Memory


def test_the_compiled_tanh_and_its_two_derivatives_are_torchs():
    values = torch.linspace(-30, 30, 200_001, requires_grad=True)
    found = []
    for layer in Tanh(), lambda x: x.double().tanh():
        result = layer(values)
        (first,) = torch.autograd.grad(result.sum(), values, create_graph=True)
        found.append(torch.stack([result, first, *torch.autograd.grad(first.sum(), values)]))
    assert "Compiled" in type(Tanh()(values).grad_fn).__name__
    assert ((found[0] - found[1]).abs().amax(1) < torch.tensor([3e-7, 1e-6, 2e-6])).all()
    odd = torch.tensor([np.nan, np.inf, -np.inf, 0]).repeat(4096)
    torch.testing.assert_close(Tanh()(odd), odd.tanh(), equal_nan=True)


def step_by_step(memory, features, state, steps):
    states = []
    for now in features.split(steps):
        state = memory(now, state[: len(now)])
        states.append(state)
    return torch.cat(states)


def states_and_slopes(run, steps, again, bfloat16=False):
    """A seeded memory's states, then their gradients; with `again`, second derivatives."""
    torch.manual_seed(0)
    memory = Memory(5, 19)
    features = torch.randn(sum(steps), 5, requires_grad=True)
    state, weights = torch.randn(steps[0], 19, requires_grad=True), torch.randn(sum(steps), 19)
    inputs = [features, state, *memory.parameters()]
    with torch.autocast("cpu", torch.bfloat16, bfloat16):
        states = run(memory, features, state, steps)
    slopes = torch.autograd.grad((states * weights).sum(), inputs, create_graph=again)
    if again:
        slopes = torch.autograd.grad(slopes[0].square().sum(), inputs)
    return [states, *slopes]


@pytest.mark.parametrize("steps", [[200], [90, 90, 40, 1], [3, 2]])
@pytest.mark.parametrize("again", [False, True])
def test_an_unrolled_memory_has_the_values_and_gradients_of_a_gru_cell(steps, again):
    found = [states_and_slopes(run, steps, again) for run in (Memory.unroll, step_by_step)]
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("steps", [[200], [90, 90, 40, 1]])
@pytest.mark.parametrize("again", [False, True])
def test_a_memory_in_bfloat16_stays_within_two_percent_of_float32(steps, again):
    found = [states_and_slopes(Memory.unroll, steps, again, half) for half in (True, False)]
    for states, *_ in found:
        assert "Compiled" in type(states.grad_fn).__name__
    for rough, exact in zip(*found, strict=True):
        assert rough.dtype == torch.float32 and 0 < (rough - exact).norm() < 0.02 * exact.norm()
