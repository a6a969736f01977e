import logging

import numpy as np
import pytest
import torch
from torch import nn

from forge import God, Outputs, Pantheon, Policy, Sword, Trinity, UsageError, load
from forge.device import graph
from tests.helpers import Witness, run, weights
from tests.on_device import graphs
from tests.on_device.comparing import ONE_STEP, compare_paths, numbers
from tests.on_device.worlds import Battle, Cards, Hinting, Lottery, Shared, Together

LOTTERY = {"env": Lottery, "envs": 3, "mapping": "team", "horizon": 6, "hidden": 8}
BATTLE = {"env": Battle, "envs": 6, "horizon": 7, "hidden": 8}


class Plain(Policy):
    state_size = 4

    def __init__(self, spec):
        super().__init__()
        self.spec, self.cell = spec, nn.GRUCell(spec.input_size, 4)
        self.head = nn.Linear(4, spec.output_size + 1)

    def forward(self, inputs):
        state = self.cell(self.spec.flatten(inputs.obs), inputs.state)
        result = self.head(state)
        return Outputs(result[:, :-1], result[:, -1], state, {"size": state.square()})


class Calm(Sword):
    def loss(self, batch, outputs):
        extra = (outputs.extras["size"].sum(1) * batch.obs["x"][:, 0]).mean()
        return super().loss(batch, outputs) + extra


class OwnTrinity(Trinity):
    sword = Calm

    def build_policy(self, config, spec):
        return Plain(spec)


class Endless(LOTTERY["env"]):
    persistent = True


VARIANTS = {
    "plain": LOTTERY,
    "recurrent": LOTTERY | {"recurrent": True},
    "soap": LOTTERY | {"optimizer": "soap"},
    "central": LOTTERY | {"critic": "state", "agent_index": True},
    "shared": LOTTERY | {"env": Endless, "team_reward": 0.5},
    "frozen": LOTTERY | {"per_population": {"b": {"frozen": True}, "c": {"entropy": 0.3}}},
    "lists": LOTTERY | {"env": Cards},
    "own classes": LOTTERY | {"trinity": OwnTrinity},
}


@pytest.fixture
def with_graphs(monkeypatch):
    def switch_on():
        monkeypatch.setattr(graph, "can_capture", lambda device: True)
        monkeypatch.setattr(graph, "capture", graphs.capture)

    return switch_on


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_tensor_path_gives_the_gradients_and_counts_of_the_host_path(native, variant):
    compare_paths(native, VARIANTS[variant])


@pytest.mark.parametrize(
    "optimiser", [{}, {"optimizer": "soap", "optimizer_kwargs": {"every": 99}}]
)
def test_the_optimiser_on_the_device_steps_as_the_hosts_does(native, optimiser):
    settings = LOTTERY | {"minibatches": 5, "epochs": 2, "lr": 0.01, "anneal_steps": 300}
    settings |= optimiser
    on_host = native(on_device=True, trinity=Trinity(pantheon=Witness), **settings)
    on_device = native(on_device=True, **settings)
    start = weights(on_device)
    wanted, found = run(on_host, 3), run(on_device, 3)
    assert np.abs(weights(on_device) - start).max() > 0.05
    np.testing.assert_allclose(weights(on_device), weights(on_host), atol=1e-4)
    assert (found["grad_norm"], found["lr"]) == pytest.approx(
        (wanted["grad_norm"], wanted["lr"]), 1e-3
    )


def test_each_transition_is_in_one_minibatch_of_each_epoch(native):
    settings = LOTTERY | {"recurrent": True, "bptt": 4, "epochs": 1, "minibatches": 5}
    smith = native(on_device=True, trinity=Trinity(pantheon=Witness), **settings)
    steps = smith.run()["agent_steps"]
    assert steps == sum(one.count for seen in smith.pantheon.seen for one in seen.values())


@pytest.mark.parametrize("variant", ["plain", "recurrent", "central", "soap"])
def test_captured_graphs_give_what_running_the_code_does(
    native, with_graphs, caplog, monkeypatch, variant
):
    # PBT changes numbers that a graph must not hold on to. Here it may cross the teams for that.
    monkeypatch.setattr("forge.populations.pbt.makes_teams", lambda config: True)
    settings = VARIANTS[variant] | {"on_device": True, "pbt": True, "pbt_every": 2, "epochs": 1}
    eager = native(**settings)
    wanted = numbers(run(eager, 4))
    with_graphs()
    captured = native(**settings)
    assert numbers(run(captured, 4)) == pytest.approx(wanted, rel=1e-2, abs=1e-4)
    np.testing.assert_allclose(weights(captured), weights(eager), atol=1e-4)
    assert "cannot be a CUDA graph" not in caplog.text


def test_a_policy_that_waits_for_the_device_runs_without_a_graph(native, with_graphs, caplog):
    class Curious(Plain):
        def forward(self, inputs):
            assert inputs.state.sum().item() < 1e9
            return super().forward(inputs)

    with_graphs()
    smith = native(on_device=True, per_population={"a": {"policy": Curious}}, **LOTTERY)
    assert run(smith, 2)["agent_steps"] > 100
    assert "Acting cannot be a CUDA graph" in caplog.text


def test_it_resumes_exactly_and_also_on_the_other_path(native, tmp_path):
    settings = VARIANTS["recurrent"] | ONE_STEP
    whole, first = (native(on_device=True, **settings) for _ in range(2))
    run(whole, 3), run(first, 2)
    first.close()
    for on_device in True, False:
        folder = tmp_path / str(on_device)
        second = native(resume=str(first.run_dir), run_dir=folder, on_device=on_device)
        second.run()
        np.testing.assert_allclose(weights(second), weights(whole), atol=0 if on_device else 1e-5)
    second.close()
    third = native(resume=str(folder), on_device=True)
    assert third.run()["return"] == pytest.approx(whole.run()["return"], 1e-4)
    assert load(first.run_dir, "c").act({"x": np.zeros(3), "kind": 5}) in range(4)


def test_realms_on_ray_send_their_gradients_to_the_pantheon(native, private_ray):
    settings = LOTTERY | ONE_STEP | {"realms": 2}
    host, device = native(**settings), native(on_device=True, ray="default", **settings)
    run(host, 2), run(device, 2)
    np.testing.assert_allclose(weights(device), weights(host), atol=1e-4)


def test_a_loss_that_is_not_finite_moves_nothing(native, caplog):
    class Spoiled(Sword):
        def loss(self, batch, outputs):
            return super().loss(batch, outputs) + (torch.inf if batch.population == 1 else 0)

    smith = native(on_device=True, trinity=Trinity(sword=Spoiled), **LOTTERY | ONE_STEP)
    before = {index: flat.copy() for index, flat in smith.pantheon.model.items()}
    smith.run()
    moved = [bool((flat != before[index]).any()) for index, flat in smith.pantheon.model.items()]
    assert moved == [True, False, True] and "'b' skips a step" in caplog.text


class Picky(God):
    def assign(self, slots):
        return super().assign(slots)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"trinity": Trinity(god=Picky)}, "Picky.assign"),
        ({"league": True}, "the league"),
        ({"algorithm": "lives"}, "Lives.has_played"),
        ({"algorithm": "es", "envs": 64}, "ES.pairs"),
        ({"topology": "sharded"}, "topology"),
        ({"env": "gym:CartPole-v1", "mapping": "spaces"}, "not a compiled world"),
    ],
)
def test_what_needs_the_host_is_refused_by_name(native, settings, named):
    with pytest.raises(UsageError, match=named):
        native(on_device=True, **LOTTERY | settings)


def test_a_hook_that_is_set_on_an_instance_is_not_skipped(native):
    class Fickle(God):
        def __init__(self, *args):
            super().__init__(*args)
            self.assign = super().assign

    with pytest.raises(UsageError, match="Define assign in the class"):
        native(on_device=True, trinity=Trinity(god=Fickle), **LOTTERY)


def test_overrides_that_cost_speed_get_a_note_and_missing_fields_a_refusal(native, caplog):
    class Peeking(Sword):
        def loss(self, batch, outputs):
            return batch.next_obs

    class Halting(Pantheon):
        def step(self, gradients):
            pass

    caplog.set_level(logging.INFO)
    smith = native(on_device=True, trinity=Trinity(Halting, sword=Peeking), **LOTTERY)
    assert "not as a CUDA graph" in caplog.text and "Your Pantheon.step" in caplog.text
    with pytest.raises(UsageError, match="--no-on-device"):
        smith.run()


@pytest.mark.parametrize(
    "settings",
    [{"team_reward": 1.0}, {"env": Together}, {"env": Together, "recurrent": True}],
    ids=["team reward", "side reward", "recurrent"],
)
def test_the_dead_are_credited_as_on_the_host(native, settings):
    compare_paths(native, BATTLE | settings)


def test_so_they_are_with_unequal_pay_if_their_episodes_end_within_the_rollout(native):
    compare_paths(native, BATTLE | {"team_reward": 0.5, "horizon": 10})


def test_pay_that_comes_too_late_is_refused_and_not_dropped(native):
    smith = native(**BATTLE | {"team_reward": 0.5, "on_device": True})
    with pytest.raises(UsageError, match=r"paid in a later rollout.*--no-on-device"):
        run(smith, 3)


def test_shaping_fades_as_on_the_host(native):
    compare_paths(native, LOTTERY | {"env": Hinting, "shaping_steps": 250})


def test_tensors_that_say_nothing_of_shaping_are_refused(native, monkeypatch):
    monkeypatch.delattr(Shared, "shaping_reward")
    with pytest.raises(UsageError, match="Shared has no shaping_reward"):
        native(on_device=True, **LOTTERY)
