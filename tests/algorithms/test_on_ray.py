"""The algorithms on real Ray actors. They share this module, so that one Ray serves them all."""

import numpy as np
import pytest

from projekt.soft_q import SoftQ
from tests.algorithms.games import Balance
from tests.helpers import run, weights

pytestmark = pytest.mark.usefixtures("private_ray")

SPREAD = {"env": "mpe:simple_spread", "horizon": 10}
REPLAY = {"replay_ratio": 1.5}
CASES = {
    "happo": SPREAD | {"algorithm": "happo", "envs": 4, "recurrent": True, "bptt": 4},
    "maddpg": SPREAD | {"algorithm": "maddpg", "envs": 4, "recurrent": True, "bptt": 4},
    "pqn": SPREAD | {"algorithm": "pqn", "envs": 4},
    "mat": SPREAD | {"algorithm": "mat", "envs": 4},
    "vdn": REPLAY | {"algorithm": "vdn", "recurrent": True, "replay_size": 400},
    "qmix": REPLAY | SPREAD | {"algorithm": "qmix"},
    "sac": REPLAY | {"algorithm": "sac", "env": "gym:Pendulum-v1", "replay_size": 50},
    "own heads": {"algorithm": SoftQ, "env": "gym:CartPole-v1"},
}


@pytest.mark.parametrize("name", CASES)
def test_a_resume_is_exact_and_ray_gives_the_same(native, name):
    settings = {"realms": 2, "hidden": 16, "minibatches": 2} | CASES[name]
    updates = 3 if "replay_ratio" in settings else 1
    whole, first = native(ray="default", **settings), native(**settings)
    last = run(whole, updates + 2)
    run(first, updates), first.close()
    second = native(resume=str(first.run_dir))
    resumed = run(second, 2)
    np.testing.assert_array_equal(weights(second), weights(whole))
    for key in "env_steps", "team_return", "episode_length":
        assert resumed[key] == last[key]
    assert resumed.get("replay_rows") == last.get("replay_rows")


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "qmix", "topology": "rapid", "realms": 2},
        {"algorithm": "sac", "env": "gym:Pendulum-v1", "asynchronous": True},
        {"algorithm": "iql", "topology": "sharded", "combat": True},
        {"algorithm": "vdn", "league": True, "league_every": 1, "pbt": True, "pbt_every": 1},
        {"algorithm": "sac", "env": Balance, "critic": "joint", "precision": "bfloat16"},
        {"algorithm": "iql", "env": "pettingzoo:classic/tictactoe_v3", "recurrent": True},
    ],
    ids=lambda settings: "-".join(list(settings)[1:]),
)
def test_it_trains_and_resumes_with_its_replay(native, settings):
    on_ray = settings.keys() & {"topology", "asynchronous"}
    settings |= {"replay_size": 10_000, "minibatches": 2, "ray": "default" if on_ray else "local"}
    with native(**settings) as smith:
        before, held = weights(smith), run(smith, 3)["replay_rows"]
        assert np.isfinite(weights(smith)).all() and (weights(smith) != before).any()
    with native(resume=str(smith.run_dir)) as resumed:
        assert resumed.run()["replay_rows"] > held
