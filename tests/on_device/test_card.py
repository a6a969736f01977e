import pytest

from tests.on_device import card


@pytest.mark.parametrize("name", card.ON_ANY)
def test_with_the_cpu_for_a_device(name):
    card.check(name, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", card.CHECKS)
def test_on_a_card(name):
    card.check(name, "cuda")
