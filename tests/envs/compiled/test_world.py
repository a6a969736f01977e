"""What Forge supplies around a world's rules."""

import copy
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo.test import parallel_api_test, parallel_seed_test
from safetensors.numpy import load, save

import forge
from forge.check import examine
from projekt.berries import Berries
from tests.envs.compiled.worlds import Chase, any_actions, assert_same, play, shown


def started(kind=Chase, worlds=1, seed=0, compiled=True, **settings):
    env = kind(worlds, **settings)
    env.compiled = compiled
    env.reset(seed)
    return env


def count(w):
    """Agent 0 leaves at `leaves`, and the episode ends at `ends`."""
    w.reward[1] = w.ticks
    if w.ticks == w.leaves:
        w.kill(0)
    if w.ticks == w.returns:
        w.spawn(0)
    if w.ticks == w.all_leave:
        w.kill(1)
    if w.ticks == w.ends:
        w.end()


def show_clock(w):
    w.obs[0] = w.obs[1] = w.global_state[0] = w.ticks + 10


class Clock(forge.World):
    def __init__(self, worlds=1, time_limit=None, **when):
        team = forge.Team("hands", spaces.Discrete(99), spaces.Discrete(2), ["short", "long"])
        super().__init__([team], worlds)
        self.declare(
            reset=lambda w: None,
            tick=count,
            observe=show_clock,
            constants=dict.fromkeys(("leaves", "returns", "all_leave", "ends"), 0) | when,
            global_state=1,
            time_limit=time_limit,
        )


def after(ticks, **settings):
    env = started(Clock, **settings)
    for _ in range(ticks):
        env.step(env.new_actions())
    return env


def flags(env):
    return [array.tolist() for array in (env.terminated, env.truncated, env.alive, env.life)]


def test_a_time_limit_truncates_and_keeps_the_last_observation_and_state():
    env = after(3, time_limit=3)
    assert flags(env) == [[0, 0], [1, 1], [1, 1], [3, 4]]
    assert (env.final_obs[0]["obs"].tolist(), env.obs[0]["obs"].tolist()) == ([13, 13], [10, 10])
    assert (env.final_global_state(), env.global_state(), env.reward.tolist()) == (13, 10, [0, 3])
    env.step(env.new_actions())
    assert flags(env) == [[0, 0], [0, 0], [1, 1], [3, 4]]
    assert env.final_global_state() == env.global_state() == 11


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ({"leaves": 2}, [[1, 0], [0, 0], [0, 1], [1, 2]]),
        ({"leaves": 1}, [[0, 0], [0, 0], [0, 1], [1, 2]]),
        ({"leaves": 1, "returns": 2}, [[0, 0], [0, 0], [1, 1], [3, 2]]),
        ({"returns": 2}, [[1, 0], [0, 0], [1, 1], [3, 2]]),
        ({"leaves": 1, "all_leave": 2}, [[0, 1], [0, 0], [1, 1], [3, 4]]),
        ({"ends": 2, "time_limit": 2}, [[1, 1], [0, 0], [1, 1], [3, 4]]),
        ({"leaves": 2, "time_limit": 2}, [[1, 0], [0, 1], [1, 1], [3, 4]]),
    ],
)
def test_deaths_births_and_ends(when, expected):
    assert flags(after(2, **when)) == expected


def test_an_empty_persistent_world_goes_on(monkeypatch):
    monkeypatch.setattr(Clock, "persistent", True)
    assert flags(after(3, leaves=1, all_leave=1, returns=3)) == [[0, 0], [0, 0], [1, 0], [3, 2]]


@pytest.mark.parametrize("kind", [Chase, Berries])
def test_the_rules_play_the_same_without_compiling(kind):
    histories = [play(started(kind, 3, compiled=compiled), 60) for compiled in (True, False)]
    for ours, theirs in zip(*histories, strict=True):
        assert_same(ours, theirs)
    for key in "terminated", "truncated", "reward":
        assert any(tick[key].any() for tick in histories[0])


def test_observations_start_blank_and_masks_legal():
    env = started()
    history = play(env, 2)
    assert [tick["mask 0"][0].tolist() for tick in history] == [[1, 0, 1, 1, 1], [1] * 5]
    assert np.count_nonzero(history[1]["obs 1 obs"], axis=1).max() == 1


def test_a_window_is_the_padded_grid_around_a_cell():
    env = started(worlds=40, size=14, time_limit=40)
    play(env, 9)
    for world in range(env.worlds):
        w = env.inspect(world)
        row, column = w.pieces[0].place
        padded = np.pad(np.array(w.heat), ((1, 1), (4, 4)), constant_values=255)
        assert (w.obs.cat.heat[0] == padded[row : row + 3, column : column + 9]).all()


def test_the_generator_has_the_distributions_that_it_names():
    w, order = started().inspect(), np.arange(3)
    draws = np.array([(w.gauss(3, 2), w.uniform(-1, 5), w.randrange(3)) for _ in range(2000)])
    assert draws.mean(0) == pytest.approx([3, 2, 1], abs=0.15)
    assert draws.std(0) == pytest.approx([2, 3**0.5, (2 / 3) ** 0.5], abs=0.1)
    assert len({(w.shuffle(order), *order) for _ in range(60)}) == 6


def future(env, world):
    rng, rewards = np.random.default_rng(1), []
    for _ in range(20):
        one = any_actions(Chase(), rng)
        env.step([{k: np.concatenate([v] * env.worlds) for k, v in t.items()} for t in one])
        rewards += [array[env.world == world] for array in (env.reward, env.life, env.alive)]
    return np.concatenate(rewards).tolist()


def test_a_world_depends_on_its_seed_and_not_on_its_batch_or_its_past():
    used = started(seed=1)
    play(used, 9)
    used.reset(7)
    assert future(started(worlds=3, seed=5), 2) == future(used, 0) != future(started(seed=6), 0)


def test_a_saved_state_continues_in_any_world_and_so_does_a_copy():
    source, target = started(worlds=2), Chase(3)
    play(source, 9)
    target.set_state(2, load(save(source.get_state(1))))
    assert (target.obs[0]["heat"][-5:] == source.obs[0]["heat"][-5:]).all()
    copies = copy.deepcopy(source), pickle.loads(pickle.dumps(source))
    assert future(target, 2) == future(copies[0], 1) == future(copies[1], 1) == future(source, 1)
    with pytest.raises(forge.EnvError, match="its 'heat' is not uint8"):
        Chase(size=13).set_state(0, source.get_state(0))


def test_a_state_from_before_an_edit_names_the_field_and_the_way_out():
    before, edited = Clock(), Clock()
    edited.declare(state={"gold": 0})
    with pytest.raises(forge.EnvError, match=r"has no 'gold'.*undo the edit.*--init-from"):
        edited.set_state(0, before.get_state(0))
    with pytest.raises(forge.EnvError, match="has 'gold', which the world does not declare"):
        before.set_state(0, edited.get_state(0))


def test_a_world_has_masks_if_its_rules_or_its_own_step_may_write_any():
    class Stepping(Berries):
        def step(self, actions):
            super().step(actions)

    assert [kind().has_masks for kind in (Chase, Berries, Stepping)] == [True, False, True]


@pytest.mark.parametrize("kind", [Chase, Berries])
def test_it_keeps_the_contract_of_an_env(kind):
    found = examine(forge.Config(env=kind), ticks=80)
    assert (found["problems"], found["warnings"], found["can_save"]) == ([], [], True)


@pytest.mark.filterwarnings("ignore:.*possible_agents", "ignore:No agents")
@pytest.mark.parametrize("kind", [Chase, Berries, lambda: Clock(leaves=2, ends=4)])
def test_pettingzoos_own_checks(kind):
    parallel_api_test(kind().to_pettingzoo(), num_cycles=60)
    parallel_seed_test(lambda: kind().to_pettingzoo(), num_cycles=5)


def test_the_pettingzoo_view_shows_how_an_episode_ended():
    env = Clock(time_limit=2, leaves=1).to_pettingzoo()
    assert env.reset(seed=0)[0] == {"short_1": 10, "long_2": 10}
    assert env.step({})[2] == {"short_1": True, "long_2": False}
    assert env.step({})[:4] == ({"long_2": 12}, {"long_2": 2}, {"long_2": 0}, {"long_2": 1})
    assert (env.agents, env.state()) == ([], 12)
    env = Berries().to_pettingzoo()
    assert list(env.reset(seed=0)[0]) == env.possible_agents
    with pytest.raises(forge.EnvError, match="outside 0 to 4"):
        env.step({"picker_0": 5})


def test_tensors_on_the_cpu_are_the_arrays_themselves():
    env, twin, rng = started(worlds=2), started(worlds=2), np.random.default_rng(0)
    tensors = env.on_device("cpu")
    for _ in range(6):
        actions = any_actions(twin, rng)
        twin.step(actions)
        tensors.step([{key: torch.tensor(one) for key, one in t.items()} for t in actions])
    assert_same(shown(env), shown(twin))
    assert tensors.obs[0]["heat"].data_ptr() == env.obs[0]["heat"].ctypes.data
    assert tensors.reward.tolist() == twin.reward.tolist()
    assert tensors.final_state.tolist() == twin.final_global_state().tolist()


def test_a_subclass_with_its_own_step_stays_on_the_host_and_may_replace_arrays():
    class Doubled(Clock):
        def step(self, actions):
            super().step(actions)
            self.reward = self.reward * 2

    env = started(Doubled)
    assert [tick["reward"][1] for tick in play(env, 3)] == [2, 4, 6]
    assert env.on_device("cpu") is None
