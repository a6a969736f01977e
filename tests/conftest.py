import gc
import itertools
import os
import sys

# Set before torch loads. Its idle threads would spin, on the cores of the other tests.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch

from forge import Config, Native
from forge.cluster import Cluster, cluster
from forge.garbage import collector_paused
from forge.training.booting import booting
from tests.helpers import forget_files

TINY_WORLD = {"agents": 8, "populations": 2, "horizon": 8, "hidden": 16}
LONGEST = {"train", "card", "released_runs", "cuda", "sweep", "private", "on_ray"}


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` needs none of the optional packages that the other files import."""
    if config.getoption("markexpr") == "gpu" and collection_path.is_file():
        return collection_path.name != "test_card.py" or None
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from scanning the libraries' objects again and again."""
    gc.set_threshold(20_000)
    with collector_paused():
        collected = yield
        gc.freeze()
    return collected


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell a synced file from another, and every runner syncs dozens."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which also refuses a closed file
        yield


@pytest.fixture
def native(tmp_path):
    """Makes small float32 runners in fresh folders, local by default, and closes them."""
    opened, numbers = [], itertools.count()

    def make(config=Config, **settings):
        defaults = {"run_dir": tmp_path / f"run{next(numbers)}"}
        if "resume" in settings:
            defaults = {}
        else:
            defaults |= {"ray": "local", "realms": 1, "precision": "float32", "device": "cpu"}
            if config is Config:
                defaults |= {"envs": 2} | ({} if "env" in settings else TINY_WORLD)
        opened.append(Native(config(**defaults | settings)))
        return opened[-1]

    yield make
    for smith in opened:
        smith.close()


@pytest.fixture(scope="module")
def private_ray():
    """Keeps one private Ray up for a module's runners. Its workers are forks, to start at once."""
    with booting(Config()), Cluster("default") as shared:
        yield shared


@pytest.fixture(scope="module", autouse=True)
def no_cluster_left_open():
    """One that stayed open would keep its Ray and its thread cap for every later module."""
    yield
    left_open = list(cluster._open)
    for left in left_open:
        left.close()
    assert not left_open, "a test of this module did not close its Cluster, Pool or runner"


@pytest.fixture(scope="module", autouse=True)
def no_users_module_left(tmp_path_factory):
    """Several test files write a `mine.py`, and each must import its own."""
    modules, path = set(sys.modules), list(sys.path)
    yield
    folder = tmp_path_factory.getbasetemp()
    forget_files(folder, modules)
    sys.path[:] = [one for one in sys.path if one in path or not one.startswith(str(folder))]


@pytest.fixture(scope="module")
def hasty_jax():
    """Compiling takes far longer than the few steps that are played."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
