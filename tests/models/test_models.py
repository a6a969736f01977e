import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from forge import Outputs, Policy, Spec, UsageError
from forge.envs.survival import Survival
from forge.models import GeneralPolicy, SurvivalEncoder, SurvivalPolicy
from forge.models.distribution import log_prob_and_entropy, sample
from forge.models.filters import standardise
from forge.models.gru import GRU
from forge.models.model import Model
from forge.models.moments import Moments
from forge.spaces import ActionLayout
from forge.survival_layout import COLUMN, COLUMN_OFFSET, ROW, ROW_OFFSET
from tests.envs.toys import LINE, step

SPEC = Spec(LINE, spaces.Discrete(3))


def test_merged_moments_equal_those_of_all_samples():
    samples = np.random.default_rng(0).normal(1000, 0.1, (700, 100)).astype(np.float32)
    merged = Moments.of(samples[:1]) + Moments.of(samples[:0]) + Moments.of(samples[1:])
    assert merged.count == 700
    assert merged.mean == pytest.approx(samples.mean(0, np.float64), rel=1e-12)
    assert merged.variance == pytest.approx(samples.var(0, np.float64), rel=1e-9)


def test_samples_follow_the_distribution_that_learning_scores():
    layout = ActionLayout(spaces.Tuple([spaces.Discrete(3), spaces.Box(-9, 9, (1,))]))
    rows = 20_000
    params = np.tile(np.float32([0, 9, np.log(3), 0.5, np.log(2)]), (rows, 1))
    mask = np.tile([True, False, True], (rows, 1))
    noise = np.random.default_rng(0).random((rows, 2), np.float32)
    choices, draws, log_prob = sample(layout, params, mask, noise)
    assert np.bincount(choices[:, 0]) / rows == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert (draws.mean(), draws.std()) == pytest.approx((0.5, 2), abs=0.04)

    scored, entropy = log_prob_and_entropy(
        layout, *map(torch.tensor, (params, mask, choices, draws))
    )
    assert scored.numpy() == pytest.approx(log_prob, abs=1e-4)
    parts = torch.distributions.Bernoulli(0.25), torch.distributions.Normal(0, 2)
    assert entropy[0].item() == pytest.approx(sum(part.entropy() for part in parts).item())


def test_even_broken_logits_give_a_legal_action():
    params, mask = np.full((1, 3), np.nan, np.float32), np.array([[False, False, True]])
    assert sample(SPEC.actions, params, mask, np.float32([[0.3]]))[0].item() == 2


def test_flatten_counts_categories_from_their_start():
    space = spaces.Dict(
        {"a": spaces.MultiDiscrete([2, 3], start=[5, -1]), "b": spaces.MultiBinary(2)}
    )
    spec, obs = Spec(space, space), {"a": torch.tensor([[6, -1]]), "b": torch.tensor([[1, 0]])}
    assert spec.flatten(obs).tolist() == [[0, 1, 1, 0, 0, 1, 0]] and spec.input_size == 7


@pytest.mark.parametrize("shape", [(84, 84, 3), (4, 40, 30), (9, 9)])
def test_images_get_convolutions(shape):
    spec = Spec(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(3))
    model = Model(GeneralPolicy(spec), spec, filtered=True)
    first = next(layer for layer in model.policy.modules() if isinstance(layer, nn.Conv2d))
    assert first.in_channels == (min(shape) if len(shape) == 3 else 1) and not model.filtered


@pytest.mark.parametrize("view", [5, 11, 13, 15])
def test_the_compiled_encoder_equals_the_one_in_torch(view, monkeypatch):
    world, rng = Survival(combat=True, view=view), np.random.default_rng(0)
    world.reset(0)
    for _ in range(20):
        step(world, rng)
    team = world.teams[0]
    encoder = SurvivalEncoder(Spec(team.observation_space, team.action_space), tuple(range(12)))
    obs = {key: torch.tensor(array) for key, array in world.obs[0].items()}
    compiled = encoder(obs)
    monkeypatch.setattr("forge.models.survival_encoder.can_compile", lambda tensor: False)
    torch.testing.assert_close(compiled, encoder(obs))


@pytest.mark.parametrize("combat", [False, True])
def test_the_default_policy_turns_with_the_world(combat):
    world, rng = Survival(combat=combat), np.random.default_rng(0)
    world.reset(0)
    step(world, rng)
    team = world.teams[0]
    spec = Spec(team.observation_space, team.action_space)
    model = Model(SurvivalPolicy(spec), spec, False)
    model.set_flat(rng.normal(0, 0.05, len(model.flat)))
    obs = model.tensors(world.obs[0])
    obs["others"][:, :, [ROW, COLUMN]] = 0  # places on the map are not tied, so centre them
    obs["own"] = obs["own"].float()
    obs["own"][:, [ROW, COLUMN]] = 0.5 / float(model.policy.encoder.gains[ROW])

    # A quarter turn to the left takes east to north.
    turned = {key: array.clone() for key, array in obs.items()}
    for key in "tiles", "crowd":
        turned[key] = obs[key].rot90(1, (1, 2)).contiguous()
    turned["others"][:, :, ROW_OFFSET] = -obs["others"][:, :, COLUMN_OFFSET]
    turned["others"][:, :, COLUMN_OFFSET] = obs["others"][:, :, ROW_OFFSET]
    before = model(obs, torch.zeros(128, 0))
    with torch.no_grad():
        after = model(turned, torch.zeros(128, 0))
    order = [0, 4, 3, 1, 2, *range(5, spec.output_size)]
    torch.testing.assert_close(after.params, before.params[:, order], atol=1e-4, rtol=0)
    torch.testing.assert_close(after.value, before.value, atol=1e-4, rtol=0)
    assert (before.params[:, 1] - before.params[:, 2]).abs().mean() > 0.01


class Wrapped(Policy):
    def __init__(self, layer, width=4):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(1, width), layer)

    def forward(self, inputs):
        found = self.body(inputs.obs["obs"])
        return Outputs(found[:, 1:], found[:, 0])


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.Dropout(0.1)])
def test_layers_that_differ_between_acting_and_learning_are_refused(layer):
    with pytest.raises(UsageError, match=rf"body.1' \({type(layer).__name__}"):
        Model(Wrapped(layer), SPEC, False)


def test_a_policy_that_edits_its_inputs_is_refused():
    policy = Wrapped(nn.Tanh())
    policy.body.insert(0, nn.ReLU(inplace=True))
    with pytest.raises(UsageError, match="in place"):
        Model(policy, SPEC, False)


def test_a_wrong_output_width_is_named():
    with pytest.raises(UsageError, match=r"params of shape \(2, 5\).*\(2, 3\)"):
        Model(Wrapped(nn.Tanh(), 6), SPEC, False)


def test_the_filter_standardises_and_clips_with_or_without_a_gradient():
    samples = torch.tensor([[1.0, 4.0], [3.0, -90.0], [500.0, 0.0]])
    for given in samples, samples.double(), samples.clone().requires_grad_():
        found = standardise(given, torch.tensor([1.0, 2.0]), torch.tensor([0.5, 2.0]))
        assert found.tolist() == [[0, 4], [1, -10], [10, -4]]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.int64, bool])
def test_moments_take_chosen_rows_of_any_type(dtype):
    found = Moments.of(np.array([[0, 1], [1, 1], [1, 1]], dtype), np.array([0, 2]))
    assert (found.count, found.mean.tolist(), found.variance.tolist()) == (2, [0.5, 1], [0.25, 0])


def test_unrolled_memory_equals_torchs_cell_step_by_step():
    torch.manual_seed(0)
    memory, steps = GRU(6, 4), [5, 5, 3, 1]
    features, state = torch.randn(sum(steps), 6), torch.randn(5, 4)
    found, states = memory(features, state, *steps), []
    for now in features.split(steps):
        states.append(state := nn.GRUCell.forward(memory, now, state[: len(now)]))
    torch.testing.assert_close(found, torch.cat(states))


def test_an_override_of_forward_gets_one_step_at_a_time():
    class Watched(GeneralPolicy):
        def forward(self, inputs):
            sizes.append((len(inputs.obs["obs"]), len(inputs.state)))
            return super().forward(inputs)

    sizes = []
    plain, watched = (Model(kind(SPEC, 4, True), SPEC, False) for kind in (GeneralPolicy, Watched))
    watched.policy.load_state_dict(plain.policy.state_dict())
    given = {"obs": torch.randn(6, *LINE.shape)}, torch.randn(3, 4), [3, 2, 1]
    torch.testing.assert_close(watched(*given).value, plain(*given).value)
    assert sizes[-3:] == [(3, 3), (2, 2), (1, 1)]
