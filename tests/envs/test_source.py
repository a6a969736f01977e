"""Every form of `env`, and every way to get it wrong."""

import subprocess
import sys
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np
import pytest

from forge import Config, EnvError, UsageError
from forge.config.saved import restore_config, save_config
from forge.envs.checks.validate import validate
from forge.envs.source import EnvSource
from tests.envs import toys
from tests.envs.toys import Counter, Tally, start, step

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("env", "name", "teams"),
    [
        ("gym:CartPole-v1", "CartPole-v1", {"agent": 1}),
        ("gym:Pendulum", "Pendulum-v1", {"agent": 1}),
        ("gym:Blackjack-v1", "Blackjack-v1", {"agent": 1}),
        ("gym:FrozenLake-v1", "FrozenLake-v1", {"agent": 1}),
        ("pettingzoo:classic/tictactoe_v3", "tictactoe_v3", {"player": 2}),
        ("pettingzoo:mpe2/simple_v3", "simple_v3", {"agent": 1}),
        ("mpe2.simple_adversary_v3", "simple_adversary_v3", {"adversary": 1, "agent": 2}),
        ("mpe2.simple_push_v3:env", "simple_push_v3", {"adversary": 1, "agent": 1}),
        ("pettingzoo:magent2/battle_v4", "battle_v4", {"red": 81, "blue": 81}),
        ("tests.envs.toys:Relay", "Relay", {"a": 1, "b": 1}),
        (f"{toys.__file__}:Counter", "Counter", {"agent": 1}),
        (Tally, "Tally", {"all": 2}),
        (lambda: Tally(), "env", {"all": 2}),
    ],
)
def test_each_form_survives_pickling_and_plays(env, name, teams):
    source = cloudpickle.loads(cloudpickle.dumps(EnvSource(Config(env=env))))
    made, rng = source.make(2), np.random.default_rng(0)
    assert (source.name, made.worlds) == (name, 2)
    assert {team.name: len(team.agents) for team in made.teams} == teams
    made.reset(0)
    for tick in range(30):
        step(made, rng)
        validate(made, tick)
    made.close()


def test_the_built_in_world_takes_its_fields():
    env = EnvSource(Config(agents=6, populations=3)).make(2)
    assert (env.slots, len(env.teams), env.persistent) == (12, 3, True)


def test_taxi_is_masked_through_its_info():
    env = start("gym:Taxi")
    expected = env.envs[0].unwrapped.action_mask(env.obs[0]["obs"][0])
    assert env.masks[0][0].tolist() == expected.tolist() and not expected.all()


def test_an_id_registered_only_here_works_in_another_process(monkeypatch):
    class Local(Counter):
        pass

    spec = gymnasium.envs.registration.EnvSpec("Local-v0", Local, kwargs={"length": 7})
    monkeypatch.setitem(gymnasium.registry, "Local-v0", spec)
    code = (
        "import pickle, sys; print(pickle.load(sys.stdin.buffer).make(1).envs[0].unwrapped.length)"
    )
    sent = cloudpickle.dumps(EnvSource(Config(env="gym:Local-v0")))
    assert subprocess.check_output([sys.executable, "-c", code], input=sent, cwd=ROOT) == b"7\n"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"env": "gym:CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": "CartPole-v1"}, "Did you mean 'gym:CartPole-v1'"),
        ({"env": "survivl"}, "Did you mean 'survival'"),
        ({"env": "pettingzoo:classic/tictactoe_v1"}, "Did you mean 'tictactoe_v3'"),
        ({"env": "pettingzoo:tictactoe_v3"}, "Did you mean 'classic/tictactoe_v3'"),
        ({"env": "nowhere.py:make"}, "no file 'nowhere.py'"),
        ({"env": Counter()}, "instance of Counter"),
        ({"env": 3}, "3 is none of these"),
        ({"env": dict}, "gave a builtins.dict"),
        ({"env": toys.Play}, "needs 'script' in env_kwargs"),
        ({"env": Counter, "env_kwargs": {"lenght": 1}}, "Did you mean 'length'"),
        ({"env": "gym:Pendulum-v1", "env_kwargs": {"x": 1}}, "no keyword 'x'"),
        ({"env": "gym:FrozenLake-v1", "env_kwargs": {"map_name": "3"}}, "refused env_kwargs"),
        ({"env": Tally, "env_kwargs": {"worlds": 2}}, "--envs"),
        ({"env": lambda: Tally(2)}, "Take a keyword `worlds`"),
        ({"env": Counter, "combat": True}, "combat is a setting of the built-in world"),
        ({"env_kwargs": {"agents": 3}}, "Set agents as a config field"),
    ],
)
def test_mistakes_are_named(settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        EnvSource(Config(**settings))


def test_a_missing_package_comes_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "magent2", None)
    with pytest.raises(UsageError, match="pip install magent2"):
        EnvSource(Config(env="pettingzoo:magent2/battle_v4"))


def test_an_error_in_the_users_code_is_left_alone():
    with pytest.raises(TypeError, match="unsupported operand"):
        EnvSource(Config(env=lambda size: size + None, env_kwargs={"size": 1}))


def test_stacked_worlds_match_batched_ones():
    for env in (start(Tally, 3, seed=4), start(lambda: Tally(), 3, seed=4)):
        env.step([{"action": np.arange(6) % 3}])
        assert env.obs[0]["obs"].ravel().tolist() == [5, 5, 6, 6, 7, 7]
        assert env.reward.tolist() == [0, 1, 2, 0, 1, 2]


def test_call_reaches_through_wrappers():
    env = start(lambda: gymnasium.wrappers.TimeLimit(Counter(), 9), 2)
    assert env.call("set_length", 1) == [1, 1]
    step(env)
    assert env.truncated.all()
    with pytest.raises(EnvError, match="Did you mean 'set_length'"):
        env.call("set_lenght")


@pytest.mark.parametrize(
    ("env", "render", "shape"),
    [
        ("gym:CartPole-v1", True, (400, 600, 3)),
        ("pettingzoo:classic/tictactoe_v3", True, (1000, 1000, 3)),
        ("gym:CartPole-v1", False, ()),
        (lambda: gymnasium.make("CartPole-v1"), True, ()),
        (Counter, True, ()),
    ],
)
def test_pictures_come_where_they_are_wanted_and_possible(env, render, shape):
    made = EnvSource(Config(env=env)).make(1, render)
    made.reset(0)
    assert np.shape(made.render()) == shape
    made.close()


@pytest.mark.parametrize(
    ("frame", "pixel"),
    [
        (np.full((2, 5), 7, np.uint8), [7, 7, 7]),
        (np.full((2, 5, 1), 7, np.uint8), [7, 7, 7]),
        (np.full((2, 5, 4), [1, 0, 1, 255], np.uint8), [1, 0, 1]),
        (np.full((2, 5, 3), [0, 0.2, 1]), [0, 51, 255]),
        (np.full((2, 5, 3), [0.0, 51, 255]), [0, 51, 255]),
    ],
)
def test_any_kind_of_picture_becomes_rgb_bytes(frame, pixel):
    made = EnvSource(Config(env="gym:CartPole-v1")).make(1, render=True)
    made.envs[0].render = lambda: frame
    assert made.render().dtype == np.uint8
    assert made.render().tolist() == [[pixel] * 5] * 2


@pytest.mark.parametrize("env", ["GYM:CartPole-v1", "Gymnasium: CartPole-v1"])
def test_a_schemes_letter_case_does_not_matter(env):
    assert EnvSource(Config(env=env)).name == "CartPole-v1"


def test_a_library_outside_site_packages_is_not_taken_for_the_users_module(monkeypatch):
    monkeypatch.setattr("pettingzoo.__file__", toys.__file__)
    name = "pettingzoo:classic/tictactoe_v3"
    saved = save_config(Config(env=name))
    assert not saved["_files"]
    released = saved | {"_files": {"pettingzoo": toys.__file__}}
    assert restore_config(released).env == name
