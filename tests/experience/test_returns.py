import numpy as np
import pytest
import torch

from forge.algorithms import ppo as losses
from forge.experience.returns import NOTHING, advantages, sequences
from forge.populations.optimisers import BETA1, BETA2, EPSILON, Adam


def estimate(reward, value, following, closed, gamma=0.9, gae_lambda=1.0, weight=None):
    weight = np.ones(len(reward)) if weight is None else weight
    floats = [np.float32(array) for array in (reward, value, weight)]
    links = np.array(following), np.array(closed, bool)
    return advantages(*floats[:2], *links, floats[2], gamma, gae_lambda)


@pytest.mark.parametrize("gae_lambda", [0.0, 0.5, 1.0])
def test_advantages_are_the_discounted_sum_of_errors(gae_lambda):
    rng = np.random.default_rng(0)
    reward, value = rng.normal(size=(2, 7))
    errors = reward[:6] + 0.9 * value[1:] - value[:6]
    expected = [errors[t:] @ (0.9 * gae_lambda) ** np.arange(6 - t) for t in range(6)]
    found = estimate(reward, value, [*range(1, 7), NOTHING], [1] * 6 + [0], gae_lambda=gae_lambda)
    assert found == pytest.approx([*expected, 0], abs=1e-5)


def test_interleaved_lives_keep_their_own_returns():
    found = estimate([1, 10, 1, 20], [0.5, 0, 0, 0], [2, 3, NOTHING, NOTHING], [1, 1, 1, 1])
    assert found == pytest.approx([1.9 - 0.5, 28, 1, 20])


def test_vtrace_weights_each_error_by_all_ratios_up_to_it():
    found = estimate([1, 2, 4], [0, 0, 0], [1, 2, NOTHING], [1, 1, 1], weight=[0.5, 1, 0.25])
    assert found[0] == pytest.approx(0.5 * 1 + 0.9 * 0.5 * 2 + 0.81 * 0.125 * 4)


def test_sequences_follow_lives_and_stop_at_their_length():
    following = np.array([2, 3, 4, NOTHING, 5, NOTHING])
    chosen = np.array([1, 1, 1, 1, 1, 0], bool)
    assert sequences(chosen, following, 2).tolist() == [[0, 2], [1, 3], [4, NOTHING]]


def test_clipping_stops_the_gradient_only_where_the_step_went_too_far():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5], requires_grad=True)
    losses.clipped_surrogate(ratio, torch.tensor([1.0, -1, 1, -1]), 0.2).backward()
    assert ratio.grad.tolist() == [0, 0.25, -0.25, 0]


def test_adam_matches_torch():
    ours, theirs = np.ones(5, np.float32), torch.ones(5, requires_grad=True)
    adam, reference = Adam(5), torch.optim.Adam([theirs], 0.01, (BETA1, BETA2), EPSILON)
    for gradient in np.random.default_rng(0).standard_normal((70, 5), np.float32):
        adam.step(ours, gradient, 0.01)
        theirs.grad = torch.tensor(gradient)
        reference.step()
    assert ours == pytest.approx(theirs.detach().numpy(), abs=1e-5)
