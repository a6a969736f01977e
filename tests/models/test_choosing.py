"""`policy` and `activation`, which choose the network."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import forge
from forge.cluster import Cluster
from forge.models import GeneralPolicy
from forge.models.model import Model
from tests.helpers import swords
from tests.trinity.skills import Cue


class Bare(forge.Policy):
    def __init__(self, spec):
        super().__init__()
        self.layer = nn.Linear(spec.input_size, spec.output_size + 1)

    def forward(self, inputs):
        both = self.layer(inputs.obs["obs"])
        return forge.Outputs(both[:, 1:], both[:, 0])


class Sized(Bare):
    reads_raw = True

    def __init__(self, spec, *, hidden):
        super().__init__(spec)
        self.hidden = hidden


class Other(forge.Trinity):
    def build_policy(self, config, spec):
        return GeneralPolicy(spec)


def model_of(smith, population=0):
    return swords(smith)[0].models[population]


def test_a_policy_by_path_is_trained_saved_and_loaded(native):
    smith = native(env=Cue, policy=f"{__file__}:Bare", horizon=4, updates=1, trinity=Other)
    smith.train()
    assert type(forge.load(smith.run_dir).module).__name__ == "Bare"
    assert set(model_of(smith).filtered) == {"obs"}


def test_a_policy_gets_the_settings_that_it_names_and_gives_way_to_a_populations(native):
    own = {1: {"policy": Bare}}
    smith = native(env=Cue, policy=Sized, hidden=5, populations=2, per_population=own)
    assert model_of(smith).policy.hidden == 5 and not model_of(smith).filtered
    assert type(model_of(smith, 1).policy) is Bare


@pytest.mark.parametrize("policy", ["forge:__version__", "forge:Config", "forge.models:Genral"])
def test_what_is_no_policy_is_refused(native, policy):
    with pytest.raises(forge.UsageError):
        native(env=Cue, policy=policy)


def test_a_run_from_anothers_weights_takes_its_activation(native):
    first = native(env=Cue, activation="relu", horizon=4, updates=1)
    first.train()
    assert type(model_of(native(env=Cue, init_from=first.run_dir)).policy.actor[1]) is nn.ReLU
    first.close()
    for start in {"resume": first.run_dir}, {"env": Cue, "init_from": first.run_dir}:
        with pytest.raises(forge.UsageError, match="activation"):
            native(**start, activation="tanh")


def test_a_presets_policy_keeps_a_keyword_activation_of_its_own(native):
    def build(spec, hidden, recurrent, activation="relu"):
        return GeneralPolicy(spec, hidden, activation=activation)

    class Own(Cue):
        preset = forge.Preset(policy=build)

    assert type(model_of(native(env=Own)).policy.actor[1]) is nn.ReLU


class Inheriting(Cue):
    preset = forge.Preset(policy=type("Heir", (GeneralPolicy,), {}))


class WithOwnKeyword(GeneralPolicy):
    def __init__(self, spec, hidden, recurrent, activation="tanh"):
        super().__init__(spec, hidden, recurrent, activation=activation)


class Keeping(Cue):
    preset = forge.Preset(policy=WithOwnKeyword)


def test_a_presets_subclass_of_the_general_policy_gets_the_activation(native):
    assert type(model_of(native(env=Inheriting, activation="relu")).policy.actor[1]) is nn.ReLU


@pytest.mark.parametrize("settings", [{}, {"env": Cue, "policy": Bare}, {"env": Keeping}])
def test_an_activation_that_the_policy_does_not_take_is_refused(native, settings):
    with pytest.raises(forge.UsageError, match="activation"):
        native(**settings, activation="relu")


@pytest.mark.parametrize(("name", "function"), [("tanh", torch.tanh), ("relu", torch.relu)])
def test_acting_and_learning_give_the_layers_values_for_every_kind_of_leaf(name, function):
    seen = spaces.Dict(
        bits=spaces.MultiBinary(3),
        counts=spaces.Box(0, 20, (2, 2), np.uint8),
        kinds=spaces.MultiDiscrete([2, 3], start=[1, -1]),
        pixels=spaces.Box(0, 255, (2,), np.uint8),
        seed=0,
    )
    spec = forge.Spec(seen, spaces.Discrete(4), indices=3)
    torch.manual_seed(0)
    policy, samples = GeneralPolicy(spec, 16, activation=name), [seen.sample() for _ in range(6)]
    obs = {key: np.array([one[key] for one in samples]) for key in seen}
    obs["agent_index"], model = np.arange(6) % 3, Model(policy, spec, filtered=False)
    first, _, second, _, last = policy.critic
    expected = last(function(second(function(first(spec.flatten(model.tensors(obs)))))))[:, 0]
    with Cluster("local"):  # one thread, as in training
        torch.testing.assert_close(
            torch.tensor(policy.fast_pass(False)(obs, None, (), False).value), expected
        )
        torch.testing.assert_close(model(model.tensors(obs), torch.zeros(6, 0)).value, expected)
