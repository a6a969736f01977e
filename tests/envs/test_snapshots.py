"""Saving and restoring wrapped environments."""

import collections
import http
import json
import math

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from pettingzoo.utils import BaseParallelWrapper

from forge import EnvError
from forge.envs.adapters.packing import pack, unpack
from tests.envs.toys import Counter, Play, Tally, Walk, start, step, trace

TASKS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
MAKERS = [lambda task=task: gymnasium.make(task, max_episode_steps=12) for task in TASKS]


@pytest.mark.parametrize("make", [*MAKERS, Walk, lambda: Tally()])
def test_a_restored_world_has_the_same_future_across_episodes(make):
    env, other = start(make, 2), start(make, 3, seed=9)
    trace(env, 5)
    assert env.can_save
    state = env.get_state(1)
    shown, future = env.obs[0]["obs"][env.world == 1], trace(env, 40, world=1)
    other.set_state(2, safetensors.numpy.load(safetensors.numpy.save(state)))
    assert (other.obs[0]["obs"][other.world == 2] == shown).all()
    assert trace(other, 40, world=2) == future
    env.set_state(0, state)
    assert trace(env, 40) == future


def test_slots_lives_and_rests_are_part_of_the_state():
    def make():
        return Play(["x_5 x_6", "x_5! x_6~ x_7", "x_6 x_7!", "x_6|"])

    env, other = start(make, slots=3), start(make, slots=3)
    step(env)
    other.set_state(0, env.get_state(0))
    assert (other.alive.tolist(), other.acts.tolist()) == ([0, 1, 1], [0, 0, 1])
    assert other.agent_name(2) == "x_7"
    assert trace(other, 6) == trace(env, 6)
    assert other.life.tolist() == env.life.tolist()


class Opaque(Walk):
    def get_state(self):
        return {"thing": object()}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (Counter, "Counter has no get_state"),
        (Opaque, "holds a object"),
        (lambda: gymnasium.wrappers.NormalizeObservation(Walk()), "wrapper NormalizeObservation"),
        (lambda: BaseParallelWrapper(Play(["a"])), "wrapper BaseParallelWrapper"),
    ],
)
def test_what_cannot_be_saved_says_why(make, reason):
    env = start(make)
    assert not env.can_save and reason in env.why_not_saved
    with pytest.raises(EnvError, match=reason):
        env.get_state(0)


def test_a_state_from_another_environment_is_refused():
    env = start("gym:Pendulum-v1", env_kwargs={"g": 9.0})
    heavier = start("gym:Pendulum-v1", env_kwargs={"g": 20.0})
    for foreign in (heavier, start("gym:CartPole-v1"), start(Tally)):
        with pytest.raises(EnvError, match="another environment"):
            env.set_state(0, foreign.get_state(0))


def test_packing_keeps_types_and_copies():
    array = np.arange(6, dtype=np.int8).reshape(2, 3).T
    value = {1: (array, np.float32(0.1), np.array(2.0)), "x": [None, True, 2**100, 0.1, b"\0", "é"]}
    text, table = repr(value), pack(value)
    array[:] = 0
    assert repr(unpack(table)) == text
    assert all(part.dtype.kind in "fiub" for part in table.values())


def test_packing_keeps_odd_keys_and_generators():
    value = {"$tuple": -math.inf, np.int8(1): {(1, 2): ()}, "a/b": np.ones(1), "a": {"b": b"x"}}
    assert repr(unpack(pack(value))) == repr(value)
    generator = np.random.Generator(np.random.MT19937(1))
    assert unpack(pack(generator)).random() == generator.random()


@pytest.mark.parametrize(
    "value",
    [collections.Counter(), [http.HTTPStatus.OK], {http.HTTPMethod.GET: 1}, np.array(["a"])],
)
def test_what_would_come_back_as_another_type_is_refused(value):
    with pytest.raises(EnvError, match="cannot be saved"):
        pack(value)


def test_a_state_imports_nothing():
    def table(tree):
        return {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)}

    assert unpack(table({"$import": "math:sqrt"})) == {"$import": "math:sqrt"}
    for damaged in {"$generator": {"bit_generator": "seed"}}, {"$array": "absent"}, {"$bytes": 1}:
        with pytest.raises(EnvError, match="damaged"):
            unpack(table(damaged))
