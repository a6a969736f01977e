"""Environments whose copies cannot be together in one process."""

import ctypes
import os
import random

import gymnasium
import numpy as np
import psutil
import pytest

from forge import Config, EnvError, VecEnv
from forge.envs.source import EnvSource
from tests.envs import digits
from tests.envs.digits import OneAtATime, Shared, Single, lives
from tests.envs.toys import Tally, Walk, start, step, trace

ONE, NATIVE = Single(), Tally()
GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize("realms", [1, 2])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Shared, "share state"),
        (OneAtATime, "It is running already.*second copy"),
        (lambda: ONE, "the same instance each time"),
        (lambda: gymnasium.wrappers.TimeLimit(ONE, 9), "the same instance each time"),
        (lambda: NATIVE, "the same instance each time"),
    ],
)
def test_training_refuses_and_names_the_setting(native, make, cause, realms):
    with pytest.raises(EnvError, match=f"{cause}.*--isolate"):
        native(env=make, realms=realms)
    assert not OneAtATime.running


@pytest.mark.parametrize("make", [OneAtATime, Shared, lambda: ONE])
def test_one_world_needs_no_setting(native, make):
    metrics = native(env=make, envs=1, horizon=10).run()
    assert metrics["lifetime"] == 5


def test_one_object_never_serves_two_worlds():
    with pytest.raises(EnvError, match="one and the same object"):
        start(lambda: ONE, 2, isolate=False)


def test_the_probe_of_a_vec_env_is_closed_first():
    with VecEnv(Config(env=OneAtATime, envs=1, ray="local")) as smith:
        assert smith.reset()[0].shape == (1,)


def test_other_commands_give_each_world_a_process_by_themselves():
    env = start(Shared, 2)
    assert lives(env, 10) == [(5, 5)] * 4
    env.close()


def test_isolated_worlds_train_and_end_with_the_run(native):
    before = set(psutil.Process().children())
    smith = native(env=f"{digits.__file__}:Placed", isolate=True, horizon=10)
    assert smith.run()["lifetime"] == 5
    places = smith.call_envs("place")
    assert len({os.getpid(), *places}) == 3
    smith.close()
    assert set(psutil.Process().children()) <= before


def test_an_isolated_world_plays_saves_and_fails_as_any_other():
    here, apart = start(Walk, seed=3), start(Walk, seed=3, isolate=True)
    assert trace(apart, 30) == trace(here, 30)
    apart.set_state(0, start(Walk, seed=4).get_state(0))
    assert trace(apart, 30) == trace(start(Walk, seed=4), 30)
    with pytest.raises(EnvError, match="has no method 'fly'"):
        apart.call("fly")
    with pytest.raises(RuntimeError, match=r"(?s)own process.*TypeError"):
        apart.call("set_state", None)
    apart.envs[0].child._process.kill()
    with pytest.raises(OSError):
        step(apart)
    apart.close()


class GlobalDice(Single):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        return super().reset(seed=seed)

    def deal(self):
        self.digit = (random.randrange(3) + np.random.randint(3)) % 3
        return self.digit


class ModuleDice(Single):
    def reset(self, *, seed=None, options=None):
        GENERATOR.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return super().reset(seed=seed)

    def step(self, action):
        self.rng = GENERATOR
        return super().step(action)


class CDice(Single):
    def reset(self, *, seed=None, options=None):
        ctypes.CDLL(None).srand(seed)
        return super().reset(seed=seed)

    def deal(self):
        self.digit = ctypes.CDLL(None).rand() % 3
        return self.digit


class Board(Single):
    """It shares a list, ignores its seed, and has a generator in its module."""

    board = [0]

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.deal(), {}

    def deal(self):
        self.board[0] = int(self.rng.integers(3))
        return self.board[0]

    def pay(self, action):
        return float(action == self.board[0])


def test_generators_do_not_hide_shared_state_and_a_setting_overrules_the_trial():
    assert not EnvSource(Config(env=Board)).allows_copies()
    assert EnvSource(Config(env=Board, isolate=False)).allows_copies()


class ModuleBoard(Board):
    def deal(self):
        self.board[0] = int(GENERATOR.integers(3))
        return self.board[0]


class ModuleDealer(Single):
    def reset(self, *, seed=None, options=None):
        GENERATOR.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return super().reset(seed=seed)

    def deal(self):
        self.digit = int(GENERATOR.integers(3))
        return self.digit


def test_a_generator_in_the_games_module_neither_hides_shared_state_nor_passes_for_it():
    assert not EnvSource(Config(env=ModuleBoard)).allows_copies()
    assert EnvSource(Config(env=ModuleDealer)).allows_copies()


def test_a_world_that_fails_by_itself_is_reported_and_not_taken_for_sharing(caplog):
    assert EnvSource(Config(env=lambda: Single(lambda *_: 1 / 0))).allows_copies()
    assert "ZeroDivisionError" in caplog.text and "not tried for shared state" in caplog.text


def test_a_world_that_fails_only_beside_another_shares_state():
    class Owned(Single):
        def reset(self, *, seed=None, options=None):
            Owned.owner = self
            return super().reset(seed=seed)

        def pay(self, action):
            assert Owned.owner is self
            return 0.0

    assert not EnvSource(Config(env=Owned)).allows_copies()


class Alternating(Single):
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=self.episodes % 2)


@pytest.mark.parametrize(
    "make", [GlobalDice, ModuleDice, CDice, Alternating, lambda: Walk(seeded=False)]
)
def test_chance_and_shared_generators_are_not_taken_for_shared_state(make):
    source = EnvSource(Config(env=make))
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert source.allows_copies()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
