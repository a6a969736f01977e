"""Shaping that fades, worlds that start apart, and schedules that follow the budget."""

from unittest.mock import Mock

import numpy as np
import pytest
from gymnasium import spaces

import forge
from forge.algorithms import PPO
from forge.config import resolve
from forge.envs.source import EnvSource
from tests.helpers import run, weights
from tests.trinity.skills import Cue


def reset(w):
    w.luck = w.random()


def tick(w):
    w.reward[0], w.shaping[0] = 1, 10
    w.pay_side(0, 2)


def observe(w, agent):
    w.obs[agent, 0], w.obs[agent, 1] = w.ticks, w.luck


class Hinted(forge.World):
    compiled = False
    preset = forge.Preset(
        settings={"anneal_steps": 77},
        by_algorithm={"iql": {"anneal_steps": 5}},
        by_budget={"anneal_steps": 0.75, "shaping_steps": 0.5, "explore_steps": 0.1},
    )

    def __init__(self, worlds=1, length=4):
        team = forge.Team("all", spaces.Box(0, 99, (2,)), spaces.Discrete(2), ["ann", "bo"])
        super().__init__([team], worlds, "all")
        rules = {"reset": reset, "tick": tick, "observe": observe}
        self.declare(**rules, state={"luck": 0.0}, time_limit=length)


class Listener(PPO):
    def loss(self, batch, outputs):
        for slot in range(2):
            self.log(f"paid_{slot}", batch.reward[batch.slot == slot].mean())
        self.log("entropy_weight", self.entropy[0])
        return super().loss(batch, outputs)


HINTED = {"env": Hinted, "algorithm": Listener, "horizon": 4, "minibatches": 1, "epochs": 1}
"""An update is 16 agent-steps."""


def test_shaping_fades_in_what_is_learned_from_and_enters_no_return(native):
    smith = native(**HINTED, shaping_steps=32)
    lines = [smith.run() for _ in range(4)]
    assert [line["paid_0"] for line in lines] == [13, 8, 3, 3]
    assert {line["paid_1"] for line in lines} == {2}
    assert {(line["return"], line["team_return"]) for line in lines} == {(10, 12)}
    assert smith.evaluate(episodes=2)["team_return"] == 12
    assert native(**HINTED, shaping_steps=0).run()["paid_0"] == 3


def test_shaping_is_shared_as_a_reward_is(native):
    line = native(**HINTED, team_reward=1).run()
    assert line["paid_0"] == line["paid_1"] == 7.5


def test_the_entropy_bonus_moves_to_its_final_weight(native):
    smith = native(**HINTED, entropy=0.5, final_entropy_share=0.2, anneal_steps=32)
    assert [smith.run()["entropy_weight"] for _ in range(4)] == pytest.approx([0.5, 0.3, 0.1, 0.1])


@pytest.mark.parametrize("realms", [1, 3])
def test_worlds_start_evenly_apart_and_their_first_episodes_do_not_count(native, realms):
    long = {"env_kwargs": {"length": 20}, "stagger": 20, "envs": 10, "realms": realms}
    smith = native(**HINTED | long)
    ticks = np.concatenate([one.god.env.obs[0]["obs"][::2, 0] for one in smith.realms.local])
    assert ticks.tolist() == [0, 12, 4, 17, 9, 1, 14, 6, 18, 11]
    lines = [smith.run() for _ in range(12)]
    assert lines[0]["env_steps"] == 40
    assert {line.get("team_return") for line in lines} == {None, 60}


def test_a_staggered_run_with_shaping_resumes_exactly(native):
    settings = HINTED | {"stagger": 4, "shaping_steps": 64, "algorithm": "ppo"}
    whole, first = native(**settings), native(**settings)
    run(whole, 4), run(first, 2)
    first.close()
    second = native(resume=first.run_dir)
    run(second, 2)
    assert np.array_equal(weights(whole), weights(second))


@pytest.mark.parametrize(("changes", "calls"), [({}, 0), ({"envs": 6}, 1)])
def test_a_resume_staggers_only_if_some_worlds_are_new(native, monkeypatch, changes, calls):
    with native(**HINTED | {"stagger": 4, "envs": 4, "realms": 1}) as first:
        first.run()
    monkeypatch.setattr("forge.trinity.realm.stagger", stagger := Mock())
    native(resume=first.run_dir, **changes)
    assert stagger.call_count == calls


def test_worlds_that_cannot_be_saved_cannot_start_apart(native):
    with pytest.raises(forge.UsageError, match=r"get_state.*stagger=0"):
        native(env=Cue, stagger=3)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"anneal_steps": 77, "shaping_steps": 5_000_000}),
        ({"env_steps": 100}, {"anneal_steps": 150, "shaping_steps": 100}),
        ({"steps": 100, "shaping_steps": 0}, {"anneal_steps": 75, "shaping_steps": 0}),
        ({"steps": 100, "algorithm": "iql"}, {"anneal_steps": 5, "explore_steps": 10}),
    ],
)
def test_a_presets_schedules_follow_the_budget(given, expected):
    config = resolve(EnvSource(forge.Config(env=Hinted, **given)).config, 2, 2)
    assert {name: getattr(config, name) for name in expected} == expected
