"""Stepping from a saved state is stepping the original."""

import os
import pickle

import gymnasium
import numpy as np
import pytest

from forge import Config, Native
from forge.envs.survival import Survival
from forge.errors import UsageError
from forge.search import Pool
from forge.search.simulator import same
from tests.search.toys import Corridor, Counter, Forgetful, Nim, Pot

CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


@pytest.fixture(scope="module", params=["local", "default"])
def corridor(request):
    if request.param == "default":
        request.getfixturevalue("on_ray")
    with Pool(Corridor, workers=3, ray=request.param) as pool:
        yield pool


@pytest.mark.parametrize(("name", "workers"), list(zip(CLASSIC, [1, 2, 3, 4, 7], strict=True)))
def test_classic_control_forks_bit_for_bit_up_to_its_time_limit(name, workers):
    env = gymnasium.make(name, max_episode_steps=6)
    env.reset(seed=3)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(6)]
    seen, rewards, *_ = zip(*map(env.step, actions), strict=True)
    with Pool(f"gym:{name}", workers, "local", env_kwargs={"max_episode_steps": 6}) as pool:
        states = [pool.reset(3), *(pool.step(action).state for action in actions[:-1])]
        batch = pool.step_batch(actions[::-1], states[::-1])
    assert np.array(batch.observations[::-1]).tobytes() == np.array(seen).tobytes()
    assert batch.rewards.tolist() == list(rewards[::-1])
    assert batch.truncated.tolist() == [True] + [False] * 5


def test_the_generator_is_part_of_a_state(corridor):
    env = Corridor()
    env.reset(seed=5)
    corridor.reset(5)
    batch = corridor.step_batch([0] * 4, dt=[1, 2, 3, 4])
    assert [info["luck"] for info in batch.infos] == [env.step(0)[4]["luck"] for _ in range(4)]


def test_dt_sums_rewards_and_stops_at_an_end_for_good(corridor):
    start = corridor.reset(0)
    batch = corridor.step_batch([1, 0, 1, 1], [start] * 4, dt=[2, 5, 3, 9])
    assert np.ravel(batch.observations).tolist() == [2, -5, 3, 3]
    assert batch.rewards.tolist() == [-2, -5, -3, -3]
    assert batch.terminated.tolist() == [False, False, True, True]
    again = corridor.step_batch([0], batch.states[3:])
    assert (again.observations[0], again.rewards, again.terminated, again.ticks) == (3, 0, True, 0)
    assert corridor.get_state() is start


def test_small_and_empty_batches(corridor):
    corridor.reset(0)
    one = corridor.step_batch([1], return_state=False)
    assert (one.states, one.observations) == (None, [1])
    empty = corridor.step_batch([], [], dt=[])
    assert (empty.states, empty.rewards.shape) == ([], (0,))
    assert corridor.map(np.square, np.zeros((0, 2))).shape == (0, 2)


def test_methods_and_functions_run_over_chunks(corridor):
    corridor.reset(0)
    corridor.sync_states(corridor.step_batch([0, 1, 1], dt=2).states[0])
    assert corridor.call("where") == [-2, -2, -2]
    merged = corridor.call("shift", np.arange(7), scale=2)
    assert merged["values"].tolist() == [-2, 0, 2, 4, 6, 8, 10]
    assert len(set(merged["pids"]) - {os.getpid()}) == (0 if corridor.ray == "local" else 3)
    assert corridor.map(len, range(7)) == [2, 2, 3]
    corridor.set_state(corridor.step_batch([1]).states[0])
    assert corridor.step(1).observation == 0


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda pool: pool.step_batch([0, 1], [pool.get_state()]), "2 actions need as many"),
        (lambda pool: pool.step_batch([0, 1], dt=[1]), "2 actions need as many"),
        (lambda pool: pool.step_batch([0], dt=0), "dt must be"),
        (lambda pool: pool.step_batch(0), "actions must be a list"),
        (lambda pool: pool.step_batch([7]), "action 7 does not fit"),
        (lambda pool: pool.step_batch([0.5]), "action 0.5 does not fit"),
        (lambda pool: pool.set_state({}), "must come from a Pool"),
        (lambda pool: pool.call("wher"), "Did you mean 'where'"),
        (lambda pool: pool.map(np.add, [1], [1, 2]), "equally long"),
    ],
)
def test_mistakes_are_named(corridor, use, message):
    corridor.reset(0)
    with pytest.raises(UsageError, match=message):
        use(corridor)


def test_a_state_from_another_environment_is_refused():
    short = Pool(lambda: gymnasium.make("CartPole-v1", max_episode_steps=5))
    long = Pool(lambda: gymnasium.make("CartPole-v1"))
    with short, long, pytest.raises(UsageError, match="another environment"):
        long.step_batch([0], [short.get_state()])


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("gym:FrozenLake-v1", "FrozenLakeEnv has no get_state"),
        (lambda: gymnasium.wrappers.NormalizeReward(Corridor()), "NormalizeReward"),
        (Forgetful, "plays differently after set_state"),
    ],
)
def test_what_cannot_be_forked_is_refused(env, message):
    with pytest.raises(UsageError, match=message):
        Pool(env)


@pytest.mark.parametrize(("truncates", "last"), [(True, 3), (False, 2)])
def test_an_env_does_not_show_its_restart(truncates, last):
    with Pool(Counter, env_kwargs={"truncates": truncates}) as pool:
        step = pool.step(1, dt=10)
    assert step[1:5] == (last, 3, not truncates, truncates)


def test_pettingzoo_agents_are_played_together_up_to_their_last_observation():
    with Pool(Pot) as pool:
        batch = pool.step_batch([{"a": 1, "b": 0}, [1, 1]], dt=3)
        with pytest.raises(UsageError, match="'b' is to move"):
            pool.step({"a": 1})
    assert batch.rewards.tolist() == [[3, 0], [2, 2]]
    assert batch.terminated.tolist() == [False, True]
    assert batch.observations == [{"a": 3, "b": 3}, {"a": 4, "b": 4}]


def test_a_steered_player_waits_for_its_turn():
    with Pool(Nim, others="random", agent="b") as pool:
        assert pool.get_state().observation in (1, 2)
        step = pool.step(1, dt=9)
    assert step.terminated
    assert step.reward in (-1, 1)


def test_the_survival_world_forks_bit_for_bit():
    env, rng = Survival(agents=16, combat=True), np.random.default_rng(0)
    env.reset(4)
    actions, expected = rng.integers([5, 4, 8], size=(20, 16, 3)), []
    for action in actions:
        env.step([{"action": action}] * 8)
        expected.append((env.obs[0]["others"].copy(), env.reward.copy()))
    with Pool("survival", 3, "local", agents=16, combat=True) as pool:
        states = [pool.reset(4), *(pool.step(action).state for action in actions[:-1])]
        batch = pool.step_batch(actions, states)
    seen = [np.array([one["others"] for one in all_.values()]) for all_ in batch.observations]
    assert same(list(zip(seen, batch.rewards, strict=True)), expected)
    assert batch.rewards.min() == -1


def test_a_steered_life_ends_without_showing_the_newborn():
    with Pool(others="random", agents=8, env_kwargs={"forest_food": 0, "drink": 0}) as pool:
        step = pool.step(0, dt=100)
    assert (step.ticks, step.reward, step.terminated) == (36, -1, True)
    assert step.observation["own"][0] == 35
    assert step.info["death/starved"] == 1


def test_the_others_own_choices_replay_as_actions():
    with Pool(others="forager", agents=16) as pool:
        unsteered = pool.step_batch([None], dt=20)
        for action in unsteered.infos[0]["actions"]:
            pool.step(action)
        assert same(pool.get_state().observation, unsteered.observations[0])


def test_a_recurrent_run_drives_the_rest_from_saved_memories(tmp_path):
    small = {"agents": 16, "populations": 2, "envs": 1, "updates": 1, "recurrent": True}
    with Native(Config(ray="local", run_dir=str(tmp_path / "run"), **small)) as smith:
        smith.train()
    with Pool(others=tmp_path / "run", workers=2, ray="local") as pool:
        unbroken = pool.step_batch([0], dt=12)
        for _ in range(12):
            pool.step_batch([1, 2], dt=2)
            pool.step(0)
        assert same(pool.get_state().observation, unbroken.observations[0])
        assert same(*(memories(state) for state in (pool.get_state(), unbroken.states[0])))
        assert memories(pool.get_state()).any()


def memories(state):
    (sword,) = pickle.loads(state._data)["god"]["swords"]
    return sword["recorders"][0][1]["slots"][1]
