"""Worlds that cannot fit are refused by their setting, before they take the memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import forge
from forge.envs import sizes
from forge.envs.base import env_arrays
from forge.envs.source import EnvSource
from forge.envs.survival import Survival
from projekt.berries import Berries

GB = 10**9
OPENING = """
import psutil, forge
from forge.envs.source import EnvSource
from projekt.berries import Berries
config = forge.Config(env=Berries, env_kwargs={"size": 10_000})
before = psutil.Process().memory_info().rss
_, env = EnvSource(config), Berries(2, size=10_000)
print((psutil.Process().memory_info().rss - before) / env.inspect().pits.nbytes)
"""


def test_a_users_world_is_measured_without_taking_its_memory():
    # In a new process, since the allocator has to clear whatever memory it uses again.
    share = subprocess.check_output([sys.executable, "-c", OPENING], cwd=Path(__file__).parents[3])
    assert float(share) < 0.5
    config = EnvSource(forge.Config(env=Berries, env_kwargs={"size": 10_000})).config
    with pytest.raises(forge.UsageError, match=r"128 worlds .* 25.6 GB .* size in env_kwargs"):
        sizes.refuse_oversized_run(config, 8 * GB)


def test_a_world_refuses_arrays_that_do_not_fit(monkeypatch):
    monkeypatch.setattr(sizes, "available_memory", lambda: 8 * GB)
    with pytest.raises(forge.UsageError, match=r"9.0 GB .* pickers or size in env_kwargs"):
        Berries(1000, size=3000)


@pytest.mark.parametrize(
    "rules", [{}, {"map": np.zeros((300, 700), int)}, {"size": 400}, {"view": 101, "visible": 99}]
)
def test_the_survival_worlds_estimate_is_enough_and_not_far_more(rules):
    env = Survival(**rules)
    taken = env._declaration.bytes + sum(array.nbytes for array in env_arrays(env))
    assert taken <= sizes.world_bytes(forge.Config(env_kwargs=rules)) <= 3 * taken


def test_a_huge_map_is_named():
    config = forge.Config(env_kwargs={"map": [[0] * 30_000] * 30_000})
    with pytest.raises(forge.UsageError, match="or map in env_kwargs"):
        sizes.refuse_oversized_run(config, 8 * GB)
