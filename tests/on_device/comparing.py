"""Holds the tensor path to the host's."""

import numpy as np
import pytest
import torch

from forge import Trinity
from forge.device.realm import DeviceRealm
from tests.helpers import Witness

ONE_STEP = {"epochs": 1, "minibatches": 1}


def numbers(metrics):
    flat = {
        f"{name}/{k}": v for name, one in metrics["populations"].items() for k, v in one.items()
    }
    clocks = ("time/", "seconds", "agent_steps_per_s", "populations")
    flat |= {name: value for name, value in metrics.items() if not name.startswith(clocks)}
    return {name: value for name, value in flat.items() if value is not None}


def compare_paths(native, settings, device="cpu", updates=3, error=1e-4):
    """`error` is a share of each gradient's norm."""
    settings = settings | ONE_STEP | {"lr": 0}
    settings["trinity"] = settings.get("trinity", Trinity)(pantheon=Witness)
    host, tensors = native(**settings), native(on_device=True, device=device, **settings)
    (realm,) = tensors.realms.local
    assert type(realm) is DeviceRealm
    if device != "cpu":
        draw_as_the_host_does(realm)
    for _ in range(updates):
        wanted, found = numbers(host.run()), numbers(tensors.run())
        # Means of the loss's terms count the stand-ins too.
        exact = [k for k in wanted if not k.endswith(("loss", "entropy", "kl", "clip_fraction"))]
        assert found.keys() == wanted.keys()
        near = pytest.approx({k: wanted[k] for k in exact}, 10 * error, error)
        assert {k: found[k] for k in exact} == near
    for ours, theirs in zip(tensors.pantheon.seen, host.pantheon.seen, strict=True):
        assert ours.keys() == theirs.keys()
        for population, gradient in theirs.items():
            assert ours[population].count == gradient.count
            difference = np.linalg.norm(ours[population].total - gradient.total)
            assert difference < error * np.linalg.norm(gradient.total)


def draw_as_the_host_does(realm):
    play, noise = realm._play_rollout, realm._device_god.noise

    def play_rollout():
        noise.copy_(torch.from_numpy(realm.god.generator.random(noise.shape, np.float32)))
        return play()

    realm._play_rollout = play_rollout
