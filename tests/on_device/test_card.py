import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes

from forge import Native
from tests.on_device import card
from tests.on_device.stand_in import as_if_on_a_card

STOOD_IN = ["gradients/combat", "gradients/smax", "steps/soap"]
STOOD_IN += [name for name in card.CHECKS if name.startswith("algorithm/")]


@pytest.mark.parametrize("name", card.ON_ANY)
def test_with_the_cpu_for_a_device(name):
    card.check(name, "cpu")


@pytest.mark.parametrize("name", STOOD_IN)
def test_no_tensor_is_on_the_wrong_device(monkeypatch, name):
    def run(smith, plain=Native.run):
        """The stand-in is slow, and the host's runner is only there to compare with."""
        if smith.config.device != "cpu":
            return plain(smith)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return plain(smith)

    monkeypatch.setattr(Native, "run", run)
    with as_if_on_a_card(monkeypatch.setattr):
        card.check(name, "cuda")


def test_the_stand_in_would_notice(monkeypatch):
    with as_if_on_a_card(monkeypatch.setattr):
        there = torch.ones(2).to("cuda") * 2
        assert there.is_cuda and there.cpu().numpy().tolist() == [2, 2]
        with pytest.raises(RuntimeError):
            there.add(torch.ones(2))
        with pytest.raises(TypeError):
            there.numpy()


@pytest.mark.gpu
@pytest.mark.parametrize("name", card.CHECKS)
def test_on_a_card(name):
    card.check(name, "cuda")
