import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces

from forge import Batch
from forge.algorithms.ppo import TERMS, LossWeights, clipped_loss, in_torch
from forge.models.distribution import sample
from forge.spaces import ActionLayout


def example(sizes, rows=200):
    """A batch played by slightly different logits, so that some ratios are clipped."""
    layout, rng = ActionLayout(spaces.MultiDiscrete(sizes)), np.random.default_rng(0)
    logits, drift = rng.standard_normal((2, rows, sum(sizes)), np.float32)
    mask = rng.random(logits.shape) < 0.7
    mask[:, np.cumsum(sizes) - 1] = True
    noise = rng.random((rows, len(sizes)), np.float32)
    played = sample(layout, logits + 0.3 * drift, mask, noise)
    reward, advantage, target, value = torch.tensor(rng.standard_normal((4, rows), np.float32))
    batch = Batch(0, {}, *map(torch.tensor, (mask, *played)), reward, advantage, target)
    outputs = torch.tensor(logits, requires_grad=True), value.clone().requires_grad_()
    weights = LossWeights(clip=0.2, value=0.7, entropy=0.05, value_scale=3)
    ppo, plain = (functools.partial(loss, layout, weights) for loss in (clipped_loss, in_torch))
    return ppo, plain, batch, outputs


@pytest.mark.parametrize("sizes", [[5], [5, 4, 9]])
def test_the_compiled_loss_and_its_gradient_equal_torchs(sizes):
    ppo, plain, batch, outputs = example(sizes)
    (loss, terms), (wanted, wanted_terms) = ppo(batch, *outputs), plain(batch, *outputs)
    assert type(loss.grad_fn) is not type(wanted.grad_fn)
    assert 0.1 < terms[TERMS.index("clip_fraction")] < 0.9
    assert [loss.item(), *terms] == pytest.approx(
        [wanted.item(), *map(float, wanted_terms)], abs=1e-5
    )
    found, expected = (torch.autograd.grad(3 * one, outputs) for one in (loss, wanted))
    torch.testing.assert_close(found, expected, atol=1e-7, rtol=1e-4)


def test_a_gradient_penalty_can_be_differentiated():
    ppo, plain, batch, outputs = example([5, 3])

    def penalty_gradient(loss_of):
        slopes = torch.autograd.grad(loss_of(batch, *outputs)[0], outputs, create_graph=True)
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), outputs)

    found = penalty_gradient(ppo)
    assert all(part.any() for part in found)
    torch.testing.assert_close(found, penalty_gradient(plain), atol=1e-9, rtol=1e-4)


@pytest.mark.parametrize("choice", [-1, 5])
def test_a_choice_outside_the_space_spoils_the_loss_and_reads_no_stray_memory(choice):
    ppo, _, batch, outputs = example([5])
    batch.choices[7] = choice
    assert ppo(batch, *outputs)[0].isnan()
