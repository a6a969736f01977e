import numpy as np
import pytest

from forge import UsageError, load
from tests.helpers import run
from tests.trinity.skills import Aim, Cue, Forbidden, Picture, TwoKinds

QUICK = {"envs": 8, "horizon": 16, "lr": 5e-3, "minibatches": 2}
MEMORY = {"env": Cue, "env_kwargs": {"length": 4, "answer_at": 3}, **QUICK, "horizon": 10}


@pytest.mark.parametrize(
    ("env", "env_kwargs", "updates", "least"),
    [
        (Aim, {}, 35, 0.6),
        (Forbidden, {}, 20, 0.9),
        (Picture, {}, 10, 0.9),
        (TwoKinds, {}, 10, 0.9),
        (Cue, {"length": 8, "stays": True}, 20, 0.9),
    ],
    ids=["continuous control", "masks", "images", "two groups", "delayed credit"],
)
def test_a_skill_is_learned(native, env, env_kwargs, updates, least):
    smith = native(env=env, env_kwargs=env_kwargs, **QUICK)
    assert smith.run()["score"] < least - 0.25
    assert all(one["score"] > least for one in run(smith, updates)["populations"].values())


def test_memory_fails_without_recurrence(native):
    assert run(native(**MEMORY), 25)["score"] < 0.65


def test_memory_is_learned_and_a_loaded_agent_keeps_one_per_life(native):
    with native(recurrent=True, **MEMORY) as smith:
        assert run(smith, 25)["score"] > 0.9
    first = load(smith.run_dir)
    agents = {1: first, -1: first.spawn()}
    for _ in range(2):
        for tick in range(4):
            answers = [
                a.act([sign * (tick == 0), tick / 4], deterministic=True)
                for sign, a in agents.items()
            ]
        assert answers == [1, 0]
        agents = {-1: agents[1], 1: agents[-1]}
        agents = dict(sorted(agents.items(), reverse=True))
        for agent in agents.values():
            agent.reset()


def test_a_loaded_agent_uses_the_filter_and_masks(native):
    with native(env=Cue, env_kwargs={"offset": 1000}, **QUICK) as smith:
        assert run(smith, 12)["score"] > 0.9
    agent = load(f"{smith.run_dir}:best", "all", seed=0)
    assert [agent.act([1000 + sign, 1000], deterministic=True) for sign in (-1, 1)] == [0, 1]
    assert {agent.act([1001, 1000], mask=[1, 0]) for _ in range(20)} == {0}
    assert agent.value([1001, 1000]) == pytest.approx(1, abs=0.2)
    for wrong in {"observation": np.zeros(3)}, {"observation": [0, 0], "mask": [0, 0]}:
        with pytest.raises(UsageError):
            agent.act(**wrong)
    with pytest.raises(UsageError, match="no population 3"):
        load(smith.run_dir, 3)
