"""What a runner sets up or refuses: sizes, seeds and its environments."""

import random

import numpy as np
import pytest
import torch

from forge import Config, God, Trinity, UsageError
from forge.training.resources import Resources
from tests.envs.toys import Counter
from tests.trinity.skills import TwoKinds


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": TwoKinds, "populations": 1}, "'cat_0' and 'dog_0' have different spaces"),
        ({"env": TwoKinds, "mapping": lambda agent: "both"}, "different spaces"),
        ({"env": TwoKinds, "per_population": {"cats": {}}}, "Did you mean 'cat'"),
        ({"per_population": {0: {"frozn": True}}}, "Did you mean 'frozen'"),
        ({"per_population": {0: {"lr": -1}}}, "at least 0"),
        ({"env": TwoKinds, "critic": "state"}, "needs an environment with state"),
        ({"env": Counter, "populations": 3}, "more populations than agents"),
        ({"filter_observations": True}, "filter_observations does not suit"),
        ({"realms": 3}, "realms must be from 1 to envs"),
        ({"envs": 10**6, "agents": 128}, r"estimated [\d.]+ GB"),
        ({"horizon": 10**7, "envs": 1000}, r"estimated [\d.]+ GB"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"device": "tpu"}, "auto, cpu, cuda"),
        ({"topology": "sharded", "asynchronous": True}, "asynchronous does not work"),
        ({"trinity": Trinity(sword=God)}, "subclass of forge.Sword"),
        ({"env": Counter, "pbt": True}, "pbt needs two"),
    ],
)
def test_what_cannot_work_is_refused_by_name(native, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        native(**settings)
    assert not list(tmp_path.iterdir())


def test_default_batches_shrink_for_many_agents(native):
    class Battle(Config):
        env = "pettingzoo:magent2/battle_v4"

    config = native(Battle).config
    assert (config.envs, config.horizon) == (1024 // 162, 16)


def test_each_environment_has_its_own_stream_and_a_rerun_has_the_same(native):
    class Dice(Counter):
        def roll(self):
            return self.np_random.random(), np.random.rand(), random.random(), torch.rand(1).item()

    first, again, other = (
        native(env=Dice, envs=4, realms=2, seed=s).call_envs("roll") for s in (0, 0, 1)
    )
    assert first == again and len(set(np.ravel(first + other))) == 32


def test_a_curriculum_reaches_every_environment(native):
    smith = native(env=Counter, envs=4, realms=2, horizon=70)
    assert smith.call_envs("set_length", 7) == [7] * 4
    assert smith.run()["return"] == 7


@pytest.mark.parametrize(
    ("settings", "realms"),
    [
        ({"envs": 8, "horizon": 4}, 1),
        ({"envs": 16, "horizon": 128, "epochs": 4, "minibatches": 4}, 4),
        ({"envs": 256, "horizon": 128, "epochs": 4, "minibatches": 4}, 8),
        ({"envs": 8, "horizon": 4, "realms": 3}, 3),
        ({"envs": 6, "horizon": 4, "env": Counter}, 6),  # whose step may take any time
    ],
)
def test_realms_follow_the_batch(native, monkeypatch, settings, realms):
    monkeypatch.setattr(Resources, "cores_and_memory", lambda _: (8, 10**11))
    assert len(native(**{"env": "mpe:simple_spread", "realms": None} | settings).realms) == realms


def test_a_resume_keeps_more_realms_than_its_batch_needs(native, monkeypatch):
    monkeypatch.setattr(Resources, "cores_and_memory", lambda _: (8, 10**11))
    with monkeypatch.context() as earlier:
        earlier.setattr("forge.training.placement.useful_realms", lambda *_: 3)
        first = native(env="mpe:simple_spread", envs=8, horizon=4, realms=None)
        first.close()
    assert len(native(resume=first.run_dir, env="mpe:simple_spread", realms=None).realms) == 3
