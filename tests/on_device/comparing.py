"""Holds the tensor path to the host's. `native` makes a runner, as the fixture does."""

import numpy as np
import torch

from forge import Trinity
from forge.device.realm import DeviceRealm
from forge.device.steps import DeviceSteps
from forge.experience.minibatches import Gradient
from tests.helpers import Witness, weights

ONE_STEP = {"epochs": 1, "minibatches": 1}


def numbers(metrics):
    flat = {
        f"{name}/{k}": v for name, one in metrics["populations"].items() for k, v in one.items()
    }
    clocks = ("time/", "seconds", "agent_steps_per_s", "populations")
    flat |= {name: value for name, value in metrics.items() if not name.startswith(clocks)}
    return {name: value for name, value in flat.items() if value is not None}


def compare_paths(native, settings, device="cpu", updates=3, error=1e-4):
    """`error` is a share of each gradient's norm. On a card, the later updates are graphs."""
    settings = settings | ONE_STEP | {"lr": 0}
    settings["trinity"] = settings.get("trinity", Trinity)(pantheon=Witness)
    host, tensors = native(**settings), native(on_device=True, device=device, **settings)
    (realm,) = tensors.realms.local
    assert type(realm) is DeviceRealm
    if device != "cpu":
        draw_as_the_host_does(realm)
    for _ in range(updates):
        wanted, found = numbers(host.run()), numbers(tensors.run())
        assert found.keys() == wanted.keys()
        for key in wanted:
            # Means of the loss's terms count the stand-ins too.
            if not key.endswith(("loss", "entropy", "kl", "clip_fraction")):
                np.testing.assert_allclose(found[key], wanted[key], 10 * error, error, err_msg=key)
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


def compare_steps(native, settings, device="cpu"):
    """The Pantheon and `DeviceSteps` get the same random gradients, over three updates."""
    host, other, rng = native(**settings), native(**settings), np.random.default_rng(0)
    start, learners = weights(host), other.pantheon.learners
    steps = DeviceSteps(learners, device)
    for _ in range(3):
        steps.begin({index: one.lr for index, one in learners.items()})
        for _ in range(17):
            drawn = {i: rng.standard_normal(len(flat), "f4") for i, flat in steps.weights.items()}
            host.pantheon.step({i: Gradient(total, 7) for i, total in drawn.items()})
            count = torch.tensor(7, device=device)
            there = {i: Gradient(torch.tensor(drawn[i], device=device), count) for i in drawn}
            steps.step(there, host.config.max_grad_norm)
        assert len(list(steps.finish())) == 17 * len(learners)
    moved = np.linalg.norm(weights(host) - start)
    assert np.linalg.norm(weights(other) - weights(host)) < 1e-3 * moved
