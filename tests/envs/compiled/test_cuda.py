"""The kernels, as far as they can be checked without a card."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces

import forge
from forge.envs.compiled import native
from projekt.salt import Salty
from tests.envs.compiled import devices

needs_numba_cuda = pytest.mark.skipif(sys.platform != "linux", reason="needs numba-cuda")


@pytest.fixture
def launches(monkeypatch):
    """numba-cuda compiles for an H100 and packs arguments as ever. Only the driver is left out."""
    from numba.cuda import codegen, dispatcher

    from forge.envs.compiled import gpu
    from forge.kernels import guard, survival_encoder_cuda

    made, card = [], SimpleNamespace(compute_capability=(9, 0))
    devices.pretend_the_cpu_is_a_card(monkeypatch.setattr)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: card)
    monkeypatch.setattr(dispatcher._Kernel, "bind", lambda self: None)
    monkeypatch.setattr(dispatcher.driver, "_to_core_stream", lambda stream: stream)
    monkeypatch.setattr(dispatcher, "LaunchConfig", SimpleNamespace)
    library = codegen.CUDACodeLibrary
    monkeypatch.setattr(library, "_ensure_cc", lambda self, cc: (9, 0))
    monkeypatch.setattr(library, "get_cufunc", lambda self: SimpleNamespace(kernel=self))

    def launch(stream, config, kernel, *arguments):
        ptx = kernel.get_asm_str()
        assert ".target sm_90" in ptx and ptx.count(".entry") == 1
        assert ".extern .func" not in ptx  # which would have to be linked in
        assert len(arguments) == ptx.partition(".entry")[2].partition(")")[0].count(".param .")
        made.append(SimpleNamespace(ptx=ptx, grid=config.grid, block=config.block))

    monkeypatch.setattr(dispatcher, "launch", launch)
    monkeypatch.setattr(gpu, "_compiled", {})
    monkeypatch.setattr(guard, "LAUNCHING_ON", set())
    yield made
    survival_encoder_cuda._kernel.cache_clear()


@needs_numba_cuda
@pytest.mark.parametrize("name", [name for name in devices.WORLDS if name != "auto_target"])
def test_a_world_compiles_to_ptx(launches, name):
    env = devices.WORLDS[name](100)
    actions = [{key: torch.tensor(one) for key, one in t.items()} for t in env.new_actions()]
    env.on_device("cuda").step(actions)
    threads = [launch.grid[0] * launch.block[0] for launch in launches]
    by_agent = -(-env.slots // 128) * 128
    assert threads == ([128, 128, by_agent] if env.persistent else [128, by_agent] * 2)


@needs_numba_cuda
@pytest.mark.parametrize(
    ("kind", "columns", "dtype"),
    [(devices.Survival, (), torch.bfloat16), (Salty, tuple(range(12)), torch.float32)],
)
def test_the_encoder_compiles_to_ptx(launches, kind, columns, dtype):
    from forge.kernels.survival_encoder_cuda import cuda_encode

    env = kind()
    team, obs = env.teams[0], {key: torch.tensor(one) for key, one in env.obs[0].items()}
    encoder = devices.SurvivalEncoder(
        forge.Spec(team.observation_space, team.action_space), columns
    )
    assert cuda_encode(obs, encoder._encoding, dtype).shape == (128, encoder.size)
    (launch,) = launches
    assert (launch.grid[0], launch.block[:2]) == (16, (32, 8))


def allocates(w):
    w.reward[0] = np.zeros(3)[1]


@needs_numba_cuda
def test_what_only_the_cpu_can_do_is_told_with_its_line(launches):
    env = forge.World([forge.Team("a", spaces.Discrete(2), spaces.Discrete(2), ["a"])])
    env.declare(reset=lambda w: None, tick=allocates, observe=lambda w: None)
    env.reset(0)
    with pytest.raises(forge.EnvError, match=r"For CUDA.*\n    w.reward\[0\] = np.zeros"):
        env.on_device("cuda")


@needs_numba_cuda
def test_the_kernels_match_the_cpu_under_the_simulator():
    command = [sys.executable, "-m", "tests.envs.compiled.devices"]
    variables = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.check_output(command, cwd=Path(__file__).parents[3], env=variables, text=True)
    assert done.split() == [*devices.WORLDS, "encoder"]


@pytest.mark.parametrize("aligned", [True, False])
def test_windows_copied_in_words_are_right_at_any_address(aligned):
    """The simulator cannot run the GPU's way, but the CPU can."""
    copy = numba.njit(native.block_copier(numba.extending.intrinsic, aligned))
    grid = np.random.default_rng(0).integers(0, 256, (40, 37), np.uint8)
    for width in 8, 9, 15, 16, 17, 25, 32:
        for offset in range(8, 16):
            memory, expected = np.zeros((2, 128), np.uint8)
            assert copy(0, memory[offset : offset + 3 * width].reshape(3, width), grid, 37 * 5 + 2)
            expected[offset : offset + 3 * width] = grid[5:8, 2 : 2 + width].ravel()
            assert (memory == expected).all()


@needs_numba_cuda
@pytest.mark.parametrize("device", ["cuda:99", "mps"])
def test_a_device_that_is_not_there_is_named(device):
    with pytest.raises(forge.UsageError, match=f"'{device}'"):
        devices.Chase().on_device(device)
