"""The swarm's rules against closed forms, and searches on real environments."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from forge import plan as command
from forge.errors import UsageError
from forge.search import Pool, Search, Walker, minimize, plan
from forge.search.search import ParameterServer
from forge.search.swarm import clones, fitness, pick, rescale
from tests.search.toys import Cliff, Corridor, Nim, Pot


def walkers(*rewards):
    return [Walker(None, np.array([reward]), reward) for reward in rewards]


def bowl(points):
    return ((points - [1, -2]) ** 2).sum(axis=1)


def test_rescale():
    z = np.sqrt(1.5)
    assert rescale(np.array([3.0, 5, 7])) == pytest.approx([np.exp(-z), 1, 1 + np.log(1 + z)])
    assert rescale(np.full(3, 0.1)).tolist() == [1, 1, 1]


def test_fitness_is_reward_times_distance_to_another_walker():
    # Two walkers are equally far from each other, so only the reward counts.
    assert fitness(walkers(0, 2), np.random.default_rng(0)) == pytest.approx(
        [np.exp(-1), 1 + np.log(2)]
    )


@pytest.mark.parametrize(("companion", "chance"), [(1, 0), (2, 0), (2.5, 0.25), (5, 1)])
def test_the_chance_to_clone(companion, chance):
    copied = clones(np.full(9999, 2.0), np.full(9999, companion), np.random.default_rng(0))
    assert copied.mean() == pytest.approx(chance, abs=0.02)


@pytest.mark.parametrize("with_best", [True, False])
def test_each_use_of_the_best_can_be_switched_off(with_best):
    rng, swarm = np.random.default_rng(0), walkers(9, 1, 2, 3)
    assert all(swarm[0] in pick(swarm, 2, with_best, rng) for _ in range(20)) == with_best
    server = ParameterServer(3, with_best, rng)
    server.exchange(swarm[:2])
    answers = [server.exchange(walkers(0, 1)) for _ in range(20)]
    assert (len(server.packets), server.best) == (3, swarm[0])
    assert {(len(answer), swarm[0] in answer) for answer in answers[3:]} == {(2, with_best)}


@pytest.mark.parametrize(("swarms", "ray"), [(1, "local"), (3, "local"), (2, "default")])
def test_the_best_walker_replays_to_its_reward(swarms, ray, request):
    if ray == "default":
        request.getfixturevalue("on_ray")
    with Pool("gym:CartPole-v1", ray=ray) as pool:
        start = pool.step_batch([1], pool.reset(2)).states[0]
        with Search(pool, swarms=swarms, dt=2, epochs=200, reward_limit=60) as search:
            search.run(start)
    best, env = search.get_best(), gymnasium.make("CartPole-v1")
    env.reset(seed=2)
    env.step(1)
    steps = [env.step(action) for action in best.actions]
    assert search.outcome == "reward"
    assert 60 <= best.reward == sum(step[1] for step in steps) < 70
    assert best.state.observation.tobytes() == steps[-1][0].tobytes()


def test_swarms_gain_from_each_other():
    def spread(n_import):
        with Pool("gym:Pendulum-v1", ray="local") as pool:
            settings = {"swarms": 4, "walkers": 4, "epochs": 30, "n_import": n_import}
            with Search(pool, share_best=False, max_len=4, **settings) as search:
                search.run()
        return len({walker.actions[0].item() for walker in search.survivors})

    assert spread(2) < 4 <= spread(0)


@pytest.mark.parametrize("swarms", [1, 2])
def test_all_walkers_dead_is_an_outcome(swarms):
    with Pool(Cliff, ray="local") as pool, Search(pool, swarms=swarms) as search:
        best = search.run()
        assert (search.outcome, search.survivors, best.dead, best.reward) == ("dead", [], True, 3)
        assert search.run(best.state).actions == ()
        assert plan(pool, swarms=swarms).reward == 3


def test_the_planner_votes_and_averages():
    with Pool("gym:CartPole-v1") as pool, Search(pool, walkers=33, epochs=3) as search:
        search.run()
        firsts = [walker.actions[0] for walker in search.survivors]
        assert (search.outcome, search.decide()) == ("epochs", round(np.mean(firsts)))
    with Pool("gym:Pendulum-v1") as pool, Search(pool, epochs=2) as search:
        search.run()
        firsts = [walker.actions[0] for walker in search.survivors]
        assert search.decide() == pytest.approx(np.mean(firsts), abs=1e-6)


def test_the_planner_keeps_to_masks_and_takes_an_end_that_pays():
    with Pool(Corridor) as pool:
        assert plan(pool, epochs=10).actions == [1, 1, 1]
    with Pool(Nim, others="random") as pool:
        assert plan(pool).reward == 1


@pytest.mark.parametrize("swarms", [1, 2])
def test_the_planner_reaches_a_goal_where_every_step_costs_the_same(swarms):
    with Pool("gym:MountainCar-v0", ray="local") as pool:
        pool.reset(0)
        assert plan(pool, swarms=swarms).state.terminated


def test_the_number_of_workers_does_not_change_a_plan():
    def actions(workers):
        with Pool("gym:CartPole-v1", workers, "local") as pool:
            return plan(pool, 20, epochs=10).actions

    assert actions(1) == actions(3)


@pytest.mark.parametrize("swarms", [1, 2])
def test_minimize(swarms):
    point, value = minimize(bowl, [-5, -5], [5, 5], ray="local", swarms=swarms, epochs=100)
    assert point == pytest.approx([1, -2], abs=0.02)
    assert value == bowl(point[None])[0]


def test_minimize_keeps_to_the_box_and_to_finite_values():
    point, _ = minimize(lambda x: np.where(x[:, 0] < 2, np.nan, bowl(x)), [0, 0], 5, epochs=100)
    assert point == pytest.approx([2, 0], abs=0.02)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: minimize(bowl, [0, 0], [1, -1]), "low <= high"),
        (lambda: minimize(np.sum, [0], [1]), "one value for each row"),
        (lambda: minimize(lambda x: x[:, 0] * np.nan, [0], [1]), "not finite"),
        (lambda: minimize(bowl, [0, 0], 1, walker=3), "Did you mean 'walkers'"),
        (lambda: command.main(["--walkers", "1"]), "walkers must be a whole number from 2"),
        (lambda: command.main(["--env", "gym:CartPole-v1", "--agent", "3"]), "agent must be"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(UsageError, match=message):
        use()


def test_the_command_scores_500_on_cartpole_and_its_actions_replay(capfd):
    command.main(["--env", "gym:CartPole-v1", "--json"])
    result, env = json.loads(capfd.readouterr().out), gymnasium.make("CartPole-v1")
    env.reset(seed=result["seed"])
    steps = [env.step(action) for action in result["actions"]]
    assert result["return"] == sum(step[1] for step in steps) == 500
    assert not any(step[2] for step in steps)


def test_a_planned_agent_outlives_the_forager_and_replays(capfd):
    command.main(["--ticks", "45", "--json"])
    result = json.loads(capfd.readouterr().out)
    with Pool(others="forager") as pool:
        foraged = pool.step_batch([None], dt=45)
        rewards = [pool.step(action).reward for action in result["actions"]]
    assert foraged.terminated[0]
    assert (result["outcome"], result["return"], rewards) == ("alive", 0, [0] * 45)


def test_help_does_not_import_torch():
    code = "import sys, forge.plan; sys.exit('torch' in sys.modules or 'ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class Broken(Corridor):
    def __init__(self, reward=-1.0, seen=0.0, terminated=False):
        self.result = np.float32([float(seen)]), float(reward), terminated

    def step(self, action):
        return *self.result, False, self.info()


@pytest.mark.parametrize(("key", "name"), [("reward", "reward"), ("seen", "observation")])
def test_a_search_refuses_what_is_not_finite(key, name):
    refusal = pytest.raises(UsageError, match=f"The {name} is NaN or infinite")
    with Pool(Broken, env_kwargs={key: "nan"}) as pool, refusal:
        plan(pool, ticks=2)


def test_a_search_needs_one_agent_to_steer():
    with Pool(Pot) as pool, pytest.raises(UsageError, match="steers one agent"):
        Search(pool)


def test_a_death_needs_no_finite_observation():
    with Pool(Broken, env_kwargs={"seen": "nan", "terminated": True}) as pool:
        assert plan(pool).reward == -1
