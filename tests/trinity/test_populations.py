"""Which agents form a population, and what each population may have of its own."""

import numpy as np
import pytest

from forge import load
from tests.envs.toys import Counter
from tests.helpers import run, swords
from tests.trinity.skills import Cue, RockPaperScissors, TwoKinds


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"env": TwoKinds}, ["cat", "dog"]),
        ({"env": Cue}, ["all"]),
        ({"env": Cue, "mapping": "agent"}, ["a", "b", "c", "d"]),
        ({"env": Cue, "mapping": lambda agent: agent in "ab"}, ["True", "False"]),
        ({"env": Counter, "populations": 2}, ["0", "1"]),
        ({"env": "pettingzoo:magent2/battle_v4", "env_kwargs": {"map_size": 12}}, ["red+blue"]),
        (
            {
                "env": "pettingzoo:magent2/battle_v4",
                "env_kwargs": {"map_size": 12},
                "mapping": "team",
            },
            ["red", "blue"],
        ),
    ],
)
def test_agents_are_mapped_to_populations(native, settings, names):
    populations = native(horizon=2, epochs=1, **settings).run()["populations"]
    assert list(populations) == names and all("entropy" in one for one in populations.values())


def test_populations_can_be_frozen_scripted_or_have_their_own_rates(native):
    own = {0: {"frozen": True}, "1": {"script": "forager"}, 2: {"lr": 0.5, "entropy": 1}}
    smith = native(populations=4, per_population=own, anneal_steps=None)
    frozen = smith.pantheon.model[0].copy()
    populations = run(smith, 2)["populations"]
    assert np.array_equal(frozen, smith.pantheon.model[0]) and populations["1"]["deaths"] == 0
    assert [one.get("lr") for one in populations.values()] == [None, None, 0.5, smith.config.lr]
    assert swords(smith)[0].algorithm.entropy == {2: 1, 3: smith.config.entropy}


def test_the_score_leaves_out_opponents_that_do_not_learn(native):
    own = {"two": {"script": lambda obs, mask, rng: np.zeros(len(mask))}}
    smith = native(env=RockPaperScissors, mapping="agent", per_population=own, horizon=96, lr=0.01)
    assert run(smith, 6)["score"] > 2.5 and smith.evaluate(ticks=30)["score"] > 2.5


def test_evaluation_gives_every_population_a_world(native):
    populations = native(env=Counter, populations=10, envs=10).evaluate(ticks=3)["populations"]
    assert [one["agent_steps"] for one in populations.values()] == [3] * 10


def test_a_loaded_agent_has_its_populations_index(native):
    smith = native(env=Cue, mapping="agent", agent_index=True, updates=1)
    smith.train()  # until then, all values are 0
    first, own = load(smith.run_dir, "c").spawn(0), load(smith.run_dir, "c")
    assert own.value([1, 0]) == own.spawn(2).value([1, 0]) != first.value([1, 0])
