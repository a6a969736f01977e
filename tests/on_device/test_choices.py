"""What set-up decides on a machine with a card, which is only pretended here."""

import importlib
import importlib.util
import logging
import subprocess
import sys

import pytest
import torch

from configs import LargeGPU
from forge import Config, UsageError
from forge.config import gpu_share
from forge.envs.compiled import tensors
from forge.training.resources import Resources
from forge.training.setup import RunSetup
from projekt.berries import Berries
from tests.on_device.card import Lamp
from tests.on_device.stand_in import pretend_a_card


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr("forge.training.resources.available_memory", lambda: 64e9)
    return pretend_a_card(monkeypatch.setattr)


@pytest.fixture
def with_numba_cuda(monkeypatch):
    monkeypatch.setattr(tensors.OnCpu, "why_not_on_cuda", lambda self: None)


def planned(config=Config, **settings):
    with Resources(config(**{"ray": "local"} | settings)) as held, held.starting() as probe:
        return RunSetup(probe, None, held)


def test_a_card_gets_the_batch_that_the_preset_has_for_it(card, with_numba_cuda, caplog):
    for setup in planned(device="cuda"), planned(LargeGPU):
        assert setup._on_device and setup.realms == 1
        assert setup.lineup.config.envs == setup.config.envs == 4096
    assert not caplog.text
    assert planned(device="cuda", envs=2000).config.envs == 2000
    assert planned(device="cuda", league=True).config.envs == planned().config.envs == 64
    assert "slower, for the league" in caplog.text


def test_a_world_without_one_is_told_that_it_has_too_few(card, with_numba_cuda, caplog):
    assert planned(env=Berries, device="cuda")._on_device
    assert "worlds leave most of a card idle" in caplog.text


def test_a_process_for_each_core_on_one_card_gets_a_warning(card, caplog):
    planned(env="gym:CartPole-v1", device="cuda", ray="default", realms=3)
    assert "3 processes take turns on 1 GPU" in caplog.text


def test_the_rollout_must_fit_the_card_and_not_the_host(card, with_numba_cuda, monkeypatch):
    monkeypatch.setattr("forge.training.resources.available_memory", lambda: 4e9)
    planned(device="cuda")
    card.total_memory = 4e9
    with pytest.raises(UsageError, match=r"of a card's memory, and 4\.0 GB"):
        planned(device="cuda")


def test_auto_takes_no_card_and_says_so(card, caplog):
    caplog.set_level(logging.INFO)
    for setup in planned(env=Lamp), planned():
        assert setup.config.device == "cpu" and not setup._on_device
    assert "give --device cuda" in caplog.text


def test_a_card_whose_driver_is_too_old_does_not_count(card):
    card.has_driver = False
    with pytest.raises(UsageError, match=r"can use 0 CUDA devices.*driver"):
        planned(env=Lamp, device="cuda")


@pytest.mark.parametrize(
    ("settings", "precision"),
    [({}, "bfloat16"), ({"algorithm": "iql"}, "float32"), ({"env": Berries}, "float32")],
)
def test_only_the_built_in_policy_is_rounded(card, with_numba_cuda, settings, precision):
    assert planned(device="cuda", **settings).config.precision == precision


def one_world():
    return Berries()


def test_what_cannot_be_on_a_card_stays_on_the_host_with_a_note(card, monkeypatch, caplog):
    def import_module(name, *rest, real=importlib.import_module):
        if name == "numba.cuda":
            raise ImportError("cuda.core requires cuda-bindings")
        return real(name, *rest)

    def find_spec(name, *rest, real=importlib.util.find_spec):
        return is_installed if name == "numba_cuda" else real(name, *rest)

    with pytest.raises(UsageError, match="no keyword `worlds`"):
        planned(env=one_world, on_device=True)
    monkeypatch.setattr(importlib, "import_module", import_module)
    monkeypatch.setattr(importlib.util, "find_spec", find_spec)
    for is_installed, note in (False, "without numba-cuda"), (True, "not import (cuda.core"):
        assert not planned(env=Berries, device="cuda")._on_device
        assert note in caplog.text, is_installed
    monkeypatch.setenv("FORGE_COMPILE", "0")
    with pytest.raises(UsageError, match="plain Python"):
        planned(env=Berries, device="cuda", on_device=True)


def test_one_realm_on_a_device_and_the_checks_need_no_optional_package(tmp_path):
    script = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys("ray openskill pettingzoo vmas pytest jax".split()))
        import experiments.gpu, forge
        tiny = dict(envs=2, agents=8, populations=2, on_device=True, device="cpu")
        with forge.Native(forge.Config(run_dir={str(tmp_path)!r}, **tiny)) as smith:
            smith.run(), smith.clear_buffers()
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_vmas_on_the_cpu_leaves_a_cards_generator_alone(monkeypatch):
    from forge.games.vmas import VMAS

    state = {0: "in training"}
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: state.update({0: seed}))
    monkeypatch.setattr(torch.cuda, "get_rng_state", state.get)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda new, at: state.update({at: new}))
    VMAS("balance", 2).reset(5)
    assert state == {0: "in training"}


def test_vmas_builds_its_simulator_anew_for_a_card():
    from forge.games.vmas import VMAS

    env, devices = VMAS("give_way", 2), []
    env.reset(5)
    env.step(env.new_actions())
    make, first = env._make, env._batch._simulator
    env._make = lambda device: devices.append(device.type) or make(torch.device("cpu"))
    simulator = env.on_device("cuda")._simulator
    assert devices == ["cuda"] and simulator is not first and simulator.steps.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("settings", "cards", "share"),
    [
        ({"realms": 4}, 4, 1),
        ({"realms": 8}, 4, 0.5),
        ({"realms": 2, "topology": "sharded", "swords": 4}, 2, 0.25),
        ({"realms": 8, "topology": "rapid", "gods": 2}, 2, 1),
        ({"realms": 8}, 1, 0.01),
    ],
)
def test_actors_ask_for_shares_that_spread_them_over_the_cards(settings, cards, share):
    assert gpu_share(Config(device="cuda", **settings), cards) == share
