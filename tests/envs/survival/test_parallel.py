"""The world as a PettingZoo environment."""

import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from forge.envs.survival.parallel import parallel_env
from forge.errors import UsageError

EAST = 4
CLIFF = {"agents": 2, "populations": 2, "map": [[0, 5]]}


@pytest.mark.filterwarnings("ignore:.*possible_agents", "ignore:No agents", "error:.*given")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"combat": True, "max_cycles": 30},
        {"combat": True, "auto_target": True, "births_per_tick": 1},
        {"fixed_agents": True, "random_cap": True},
    ],
)
def test_pettingzoos_own_checks(settings):
    parallel_api_test(parallel_env(agents=8, **settings), num_cycles=60)
    parallel_seed_test(lambda: parallel_env(agents=8, **settings), num_cycles=5)


def test_a_death_ends_one_id_and_starts_another():
    env = parallel_env(**CLIFF)
    env.reset(seed=0)
    jumper, other = env.agents
    obs, rewards, terminated, truncated, infos = env.step({jumper: EAST})
    assert env.agents == ["0_0_3", other]
    assert rewards == {jumper: -1, other: 0, "0_0_3": 0}
    assert terminated == {jumper: True, other: False, "0_0_3": False}
    assert not any(truncated.values()) and infos[jumper]["death/lava"] == 1
    assert all(env.observation_space(agent).contains(obs[agent]) for agent in rewards)


def test_fixed_agents_live_on_until_the_time_limit():
    env = parallel_env(**CLIFF, fixed_agents=True, max_cycles=2)
    env.reset(seed=0)
    _, rewards, terminated, _, _ = env.step({"0_0": EAST})
    assert rewards == {"0_0": -1, "1_0": 0} and not any(terminated.values())
    assert env.agents == env.possible_agents
    assert env.step({})[3] == {"0_0": True, "1_0": True}
    assert env.agents == []


def test_several_worlds_are_refused():
    with pytest.raises(UsageError, match="one world"):
        parallel_env(worlds=2)
