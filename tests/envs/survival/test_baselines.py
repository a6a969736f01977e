"""The scripted forager, and the lifetimes that learning is measured against."""

import numpy as np
import pytest

from forge.envs.survival import Survival
from forge.envs.survival.baselines import forager

STAY, NORTH, SOUTH, WEST, EAST = range(5)


def act(env, rng):
    return [forager(env.obs[0], env.masks[0], rng)]


@pytest.mark.parametrize(
    ("drawing", "food", "moves"),
    [
        ("..... F...~ .....", 10, {WEST}),  # food is not above water
        ("..... F...~ .....", 11, {EAST}),
        ("..... F..~. .....", 11, {STAY}),  # already drinking
        ("..... F.F.. .....", 10, {STAY}),  # the forest grew back underfoot
        ("..... F!... ###..", 10, {NORTH}),  # around the lava
        ("###.. F#... ###.F", 10, {EAST}),  # the nearer forest is walled in
        ("..... F...F .....", 10, {WEST, EAST}),
        ("..!.. ..... ..#..", 10, {WEST, EAST}),  # nothing in view
        ("..!.. .#.~. ..!..", 10, {STAY}),  # no safe step
    ],
)
def test_the_forager_takes_the_shortest_safe_path(scene, drawing, food, moves):
    env = scene(drawing, *[{"row": 1, "column": 2, "food": food, "water": 10}] * 40)
    assert set(act(env, np.random.default_rng(0))[0]["action"]) == moves


@pytest.mark.parametrize("auto_target", [False, True])
def test_the_forager_answers_in_the_combat_spaces_and_never_attacks(auto_target):
    env = Survival(combat=True, auto_target=auto_target)
    env.reset(0)
    actions = act(env, np.random.default_rng(0))[0]["action"]
    assert all(env.teams[0].action_space.contains(action) for action in actions)
    assert actions[:, 0].any() and not actions[:, 1:].any()


def play(policy, warm_up, ticks):
    env, rng, deaths, burnt = Survival(4), np.random.default_rng(0), 0, 0
    env.reset(0)
    for tick in range(warm_up + ticks):
        env.step(policy(env, rng))
        deaths += env.terminated.sum() * (tick >= warm_up)
        burnt += env.infos["death/lava"].sum()
    return ticks * env.slots / deaths, burnt


def test_lifetimes_of_random_play_and_of_the_forager(legal_actions):
    assert play(legal_actions, 50, 200)[0] == pytest.approx(11, abs=1)
    assert play(act, 200, 500) == (pytest.approx(120, abs=15), 0)
