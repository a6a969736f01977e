"""Births, deaths, rests and restarts, as the slots show them."""

import numpy as np
import pytest

from forge import EnvError
from tests.envs.toys import Counter, Play, Relay, raw_observation, start, step, trace


def play(*script, possible=None, spoil=None, **settings):
    return start(lambda: Play(script, possible, spoil), **settings)


def seen(table):
    return table[0]["obs"][:, 0].tolist()


def test_a_time_limit_keeps_the_true_last_observation_though_the_array_is_reused():
    env = start(Counter)
    assert [row[0] for row in trace(env, 3)] == [[[1]], [[2]], [[0]]]
    assert (seen(env.final_obs), env.reward[0]) == ([3], 1)
    assert (env.truncated[0], env.terminated[0], env.acts[0], env.life[0]) == (1, 0, 1, 2)
    step(env)
    assert not env.truncated[0]


def test_termination_wins_over_truncation():
    gym = start(Counter, env_kwargs={"length": 1, "terminates": True})
    for env in (gym, play("a", "a!|")):
        step(env)
        assert (env.terminated[0], env.truncated[0]) == (True, False)


def test_born_and_dead_in_one_tick_leaves_no_trace():
    env = play("a", "a b!", possible=["a", "b"])
    step(env)
    assert (env.reward.tolist(), env.life.tolist()) == ([1, 0], [1, 0])
    assert not env.terminated.any()


def test_an_id_that_returns_has_a_new_life_and_no_reward_for_being_born():
    env = play("a b", "a b!", "a", "a b", possible=["a", "b"])
    rows = []
    for _ in range(3):
        step(env)
        rows.append((env.reward[1], env.terminated[1], env.alive[1], env.life[1]))
    assert rows == [(1, True, False, 1), (0, False, False, 1), (0, False, True, 2)]


@pytest.mark.parametrize("resting", ["b?", "b~"])
def test_an_agent_that_sits_out_keeps_its_life_and_its_rewards(resting):
    env = play("a b", f"a {resting}", "a b", "a b")
    slot = [env.agent_name(slot) for slot in range(env.slots)].index("b")
    rows = []
    for _ in range(3):
        step(env)
        moved = "b" in env.envs[0].actions[0]
        rows.append((moved, env.reward[slot], env.alive[slot], env.acts[slot], env.life[slot]))
    assert rows == [(1, 1, 1, 0, 1), (0, 2, 1, 1, 1), (1, 3, 1, 1, 1)]


@pytest.mark.parametrize(("end", "cut"), [("a|", True), ("a!", False)])
def test_a_resting_agent_ends_with_the_episode(end, cut):
    env = play("a b", "a b", "a", end, possible=["a", "b"])
    trace(env, 3)
    assert (env.truncated.tolist(), env.terminated.tolist()) == ([cut] * 2, [not cut] * 2)
    assert seen(env.final_obs) == ([3, 1] if cut else [0, 0])


def test_a_dead_agent_that_stays_listed_dies_once_and_still_gets_an_action():
    env = play("a b", "a b+", "a b+", "a b", "a+ b+", possible=["a", "b"])
    assert [row[2] for row in trace(env, 3)] == [[False, True], [False, False], [False, False]]
    assert set(env.envs[0].actions[0]) == {"a", "b"}
    step(env)
    assert (env.life.tolist(), seen(env.obs)) == ([2, 3], [0, 0])


def test_a_slot_refilled_in_one_tick_shows_the_old_end_and_the_new_observation():
    env = play("x_0", "x_0| x_1", slots=1)
    step(env)
    assert (env.reward[0], env.truncated[0], env.alive[0], env.life[0]) == (1, True, True, 2)
    assert env.agent_name(0) == "x_1"


def test_memory_is_bounded_over_100_000_ids():
    def script(tick):
        born = [f"x_{tick * 50 + i}" for i in range(50)]
        return " ".join([*born, *(f"x_{tick * 50 - 50 + i}!" for i in range(50) if tick)])

    env = start(lambda: Play(script), slots=50)
    step(env)
    size = sum(array.nbytes for array in env.get_state(0).values())
    for _ in range(1998):
        step(env)
    assert (env.life.sum(), env.slots) == (100_000, 50)
    assert sum(array.nbytes for array in env.get_state(0).values()) < 1.3 * size


def test_past_the_slot_limit_the_error_names_the_setting():
    env = play("x_0 x_1", "x_0 x_1 x_2", slots=2)
    with pytest.raises(EnvError, match=r"'x_2' at tick 1: all 2 slots of team 'x'.*--slots"):
        step(env)


def test_a_huge_possible_agents_is_a_supply_of_ids():
    ids = [f"{side}_{index}" for side in ("x", "wolf") for index in range(50_000)]
    env = play("x_7", "x_7 wolf_40000", possible=ids, slots=3)
    step(env)
    assert [(team.name, len(team.agents)) for team in env.teams] == [("x", 3), ("wolf", 3)]
    assert env.alive.tolist() == [True, False, False, True, False, False]


def test_an_agent_outside_possible_agents_borrows_a_free_slot():
    env = play("x_0", "x_0 x_9", "x_0 x_9 x_1", possible=["x_0", "x_1"])
    step(env)
    assert env.agent_name(1) == "x_9"
    with pytest.raises(EnvError, match=r"'x_1' at tick 2.*possible_agents"):
        step(env)


def test_a_new_space_after_start_up_is_refused_by_name():
    env = play("x_0", "x_0 lamb_0", "x_0 wolf_0")
    step(env)
    assert env.alive.sum() == 2
    with pytest.raises(EnvError, match=r"'wolf_0' at tick 2.*Discrete\(5\)"):
        step(env)


def test_teams_go_by_prefix_and_groups_by_spaces():
    env = play("red_0", possible=["red_0", "wolf_0", "blue_0", "red_1"])
    assert [team.name for team in env.teams] == ["red", "wolf", "blue"]
    assert env.agents == ("red_0", "red_1", "wolf_0", "blue_0")
    assert env.group_of_team == [0, 1, 0]


def test_infos_are_the_last_numbers_of_a_life():
    def spoil(tick, *dicts):
        said = [{"born": 1}, {"food": {"eaten": 2}, "level": 1, "word": "x"}, {"level": np.int8(5)}]
        dicts[-1]["b"] = said[tick] if tick < 3 else {}

    env = play("a b", "a b", "a b!", "a b", "a b!", possible=["a", "b"], spoil=spoil)
    trace(env, 2)
    assert {k: v[1] for k, v in env.infos.items()} == {"born": 1, "food/eaten": 2, "level": 5}
    trace(env, 2)
    assert env.terminated[1] and np.isnan(list(env.infos.values())).all()


def test_turns_report_each_reward_once_and_every_last_observation():
    env = start(Relay)
    rows = []
    for _ in range(3):
        step(env)
        rows.append((env.reward.tolist(), env.acts.tolist()))
    assert rows == [([1, 10], [False, True]), ([10, 1], [True, False]), ([1, 10], [True, False])]
    assert env.truncated.all() and env.alive.all()
    assert (seen(env.final_obs), seen(env.obs)) == ([3, 103], [0, 0])
    assert env.infos["moves"].tolist() == [3, 2]


def test_the_loser_of_tic_tac_toe_gets_minus_one_exactly_once():
    env = start("pettingzoo:classic/tictactoe_v3")
    actions, rewards = env.new_actions(), []
    for square in (0, 3, 1, 4, 2, 8):
        assert env.acts.sum() == 1 and env.masks[0][env.acts][0, square]
        actions[0]["action"][:] = square
        env.step(actions)
        rewards.append(env.reward.tolist())
    assert rewards == [[0, 0]] * 4 + [[1, -1], [0, 0]]
    assert env.masks[0][1].tolist() == [True] * 8 + [False]
    assert env.envs[0].observation_space("player_2").contains(raw_observation(env, 1))


def test_every_episode_of_a_world_follows_its_own_seed_however_worlds_are_batched():
    second = trace(start("gym:CartPole-v1", 3, seed=5), 60, world=1)
    assert second == trace(start("gym:CartPole-v1", seed=6), 60)
    both = second + trace(start("gym:CartPole-v1", seed=7), 60)
    openings = [tuple(row[0][0]) for row in both if row[2][0]]
    assert len(set(openings)) == len(openings) > 8


def test_no_global_state_is_asked_of_a_game_that_has_terminated():
    class Spent(Counter):
        def state(self):
            assert self.shown[0] < self.length
            return super().state()

    env = start(lambda: Spent(terminates=True))
    env.global_state()
    trace(env, 3)
    assert env.terminated[0] and env.final_global_state() == 0


def test_the_global_state_is_lazy_and_keeps_the_one_before_a_restart(monkeypatch):
    env = start(Counter, 2)
    with monkeypatch.context() as patch:
        patch.setattr(env._states, "_read", None)
        trace(env, 4)
    assert env.global_state().tolist() == [[10], [10]]
    env.envs[0].length = 2
    step(env)
    assert env.global_state().tolist() == [[0], [20]]
    assert env.final_global_state().tolist() == [[20], [20]]
    assert start("gym:CartPole-v1").global_state() is None
    assert start("pettingzoo:classic/rps_v2").global_state() is None
