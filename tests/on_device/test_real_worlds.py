"""Compiled worlds and VMAS on the tensor path: on the CPU, and on a card where there is one."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from forge import UsageError, load
from forge.device import graph
from forge.device.realm import DeviceRealm
from forge.device.steps import DeviceSteps
from forge.envs.compiled import tensors
from forge.models.model import Model
from tests.on_device import graphs
from tests.on_device.card import GAME, SURVIVAL, TRAINED
from tests.on_device.comparing import compare_paths


def test_vmas_gives_the_gradients_of_the_host_path(native):
    compare_paths(native, GAME | {"env": "vmas:balance", "critic": "state"}, updates=2)


def test_the_warm_up_lasts_until_as_many_have_died_as_are_alive(native):
    crowded = {"agents": 20, "envs": 16, "horizon": 2, "lr": 0}
    smith = native(on_device=True, **SURVIVAL | crowded)
    lines = [smith.run() for _ in range(12)]
    deaths = np.cumsum([line["deaths"] for line in lines])
    warm = ["warming_up" not in line for line in lines]
    assert deaths[~np.array(warm)].max() > 50 and warm[-1]
    assert warm == (deaths >= 20 * 16).tolist()


def test_a_run_from_a_card_plays_without_one_and_resumes_when_told_the_device(native):
    first = native(on_device=True, **SURVIVAL)
    first.run()
    first._writer._meta["config"]["device"] = "cuda:99"
    env = first.realms.local[0].god.env
    first.close()
    seen = {key: array[0] for key, array in env.obs[0].items()}
    assert load(first.run_dir, "7").act(seen) in range(5)
    with pytest.raises(UsageError, match="--device cpu"):
        native(resume=str(first.run_dir))
    assert native(resume=str(first.run_dir), device="cpu").run()["update"] == 2


class OnlyThere(TorchDispatchMode):
    """Refuses tensors of the host. Waiting fails too, as `meta` has no numbers to wait for."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for tensor in graphs.tensors_in((args, kwargs, result)):
            assert tensor.is_meta, f"{operation} met a tensor on the host"
        assert operation is not torch.ops.aten.lift_fresh.default, "a tensor was made on the host"
        return result


@pytest.mark.parametrize("name", ["survival", "mpe", "smax"])
def test_nothing_that_a_graph_captures_touches_the_host(native, monkeypatch, name):
    smith = native(on_device=True, **TRAINED[name] | {"horizon": 1, "populations": 2})
    (realm,) = smith.realms.local

    def there(array):
        return torch.from_numpy(array).to("meta")

    def on_meta(env, device):
        worlds = SimpleNamespace(step=lambda actions: None, capturable=False, state=None)
        worlds.final_state = None
        tensors._Tensors.__init__(worlds, env, env._declaration, there)
        return worlds

    monkeypatch.setattr(type(realm.god.env), "on_device", on_meta)
    monkeypatch.setattr(Model, "tensor", lambda self, array: there(array))
    monkeypatch.setattr(torch, "Generator", type("Unused", (), {"__init__": lambda *_: None}))
    config = realm._spec.config.replace(device="meta")
    realm = DeviceRealm(dataclasses.replace(realm._spec, config=config), realm._range)
    realm._sword.algorithm.entropy = dict(enumerate(realm._entropy))
    steps = DeviceSteps(smith.pantheon.learners, "meta")
    monkeypatch.setattr(steps._rule, "after_step", lambda: None)
    # On a card the encoder is a kernel of its own.
    monkeypatch.setattr(
        "forge.models.SurvivalEncoder.forward",
        lambda self, obs: obs["own"].new_empty(len(obs["own"]), self.size, dtype=torch.float32),
    )
    with OnlyThere():
        realm._play_rollout()
        steps.step(realm._find_gradients()[0], 0.5)


def test_a_full_card_is_told_what_to_lower():
    def work():
        raise torch.OutOfMemoryError

    with pytest.raises(UsageError, match="Lower envs"):
        graph.Captured("Acting", work, False)()
