"""Invariants of any world, observations against a plain reference, and fairness between slots."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forge import survival_layout as layout
from forge.envs.survival import Survival

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)
seeds = st.integers(0, 2**32 - 1)
worlds = st.builds(
    Survival,
    worlds=st.integers(1, 2),
    agents=st.integers(3, 40),
    populations=st.integers(1, 3),
    combat=st.booleans(),
    random_cap=st.booleans(),
    auto_target=st.booleans(),
    size=st.integers(7, 30),
    border=st.integers(0, 2),
    view=st.sampled_from([15, 3, 7, 9, 19]),
    visible=st.sampled_from([8, 1, 3, 11, 20]),
    immunity=st.sampled_from([0, 15]),
    max_food=st.sampled_from([3, 32]),
    births_per_tick=st.sampled_from([None, 1, 3]),
)


@seeded
@given(worlds, seeds)
def test_invariants_hold_under_any_actions(env, seed):
    rng = np.random.default_rng(seed)
    env.reset(seed)
    shape, steps = env.new_actions()[0]["action"].shape, 0
    lives = set(zip(env.world[env.alive], env.life[env.alive], strict=True))
    for _ in range(40):
        was_alive, old_life = env.alive.copy(), env.life.copy()
        env.step([{"action": rng.integers(-1, 6, shape)}])
        steps += was_alive.sum()
        assert (sum(env.infos.values()) == env.terminated).all()
        assert (env.reward == -1.0 * env.terminated).all()
        assert not (env.terminated & ~was_alive).any() and not env.truncated.any()
        survived = was_alive & ~env.terminated
        assert env.alive[survived].all() and (env.acts == env.alive).all()
        born = env.alive & ~survived
        assert ((env.life != old_life) == born).all()
        newborn = set(zip(env.world[born], env.life[born], strict=True))
        assert len(newborn) == born.sum() and not newborn & lives
        lives |= newborn
        for leaf in env.obs_layouts[0].leaves:
            values = env.obs[0][leaf.key]
            assert ((leaf.low <= values) & (values <= leaf.high)).all()
        centre = env.obs[0]["tiles"][:, env.rules.radius, env.rules.radius]
        assert (centre[env.alive] <= layout.SCRUB).all()
        assert (env.obs[0]["own"][env.alive, layout.HEALTH] > 0).all()
    assert env.visits.sum() == steps


def check_observations(env, world):
    now, radius, view = env.snapshot(world), env.rules.radius, env.rules.view
    names = ("age", "health", "food", "water", "row", "column", "damage", "frozen")
    own = np.stack([now[name] for name in names], axis=1)
    places, living = own[:, 4:6], np.flatnonzero(now["alive"])
    tiles = np.pad(now["tiles"], radius, constant_values=layout.STONE)
    crowd = np.zeros(tiles.shape, int)
    np.add.at(crowd, tuple(places[living].T + radius), 1)
    for slot in living:
        obs = {key: array[env.world == world][slot] for key, array in env.obs[0].items()}
        square = tuple(slice(corner, corner + view) for corner in places[slot])
        assert (obs["tiles"] == tiles[square]).all()
        assert (obs["crowd"] == np.minimum(crowd[square], 255)).all()
        assert (obs["own"] == own[slot]).all()

        rest = living[living != slot]
        offsets, allies = places[rest] - places[slot], now["team"][rest] == now["team"][slot]
        truth = np.column_stack([own[rest], offsets, allies, np.ones_like(rest)]).tolist()
        distances = np.sort(np.abs(offsets).max(axis=1))
        nearest = distances[distances <= radius][: env.rules.visible]
        shown = obs["others"][: len(nearest)]
        assert np.abs(shown[:, 8:10]).max(axis=1).tolist() == nearest.tolist()
        assert not obs["others"][len(nearest) :].any()
        for row in shown.tolist():
            truth.remove(row)


@seeded
@given(env=worlds, seed=seeds)
def test_observations_match_a_plain_reference(legal_actions, env, seed):
    rng = np.random.default_rng(seed)
    env.reset(seed)
    for _ in range(12):
        env.step(legal_actions(env, rng))
    check_observations(env, env.worlds - 1)


def test_hundreds_of_agents_on_one_tile(scene):
    env = scene("..", *[{}] * 300, {"column": 1})
    check_observations(env, 0)


def test_the_shown_age_stops_at_its_bound(scene):
    assert scene(".", {"age": 100_000}).obs[0]["own"][0, layout.AGE] == 255


WORLDS = 400
RIVALS = [{"age": age, "food": 10, "row": 1, "column": 1} for age in (15, 20, 90, 500)]
AROUND = [{"row": row, "column": column} for row, column in ((0, 1), (1, 0), (2, 1), (0, 1))]


def assert_even(winners):
    """Four slots win equally often, to four standard errors."""
    assert len(winners) == WORLDS
    assert np.bincount(winners, minlength=4) == pytest.approx([WORLDS / 4] * 4, abs=35)


def by_slot(env, key):
    return np.array([env.snapshot(world)[key] for world in range(env.worlds)])


@settings(seeded, max_examples=3)
@given(seed=seeds)
def test_a_contested_forest_favours_no_slot(scene, seed):
    env = scene(".. .F", *RIVALS, worlds=WORLDS, populations=2, seed=seed)
    env.play(0, 0, 0, 0)
    assert_even(np.nonzero(by_slot(env, "food") == 14)[1])


@settings(seeded, max_examples=3)
@given(seed=seeds)
def test_a_victims_last_food_favours_no_slot(scene, seed):
    victim = {"health": 9, "food": 2}
    env = scene(".. ..", *RIVALS, victim, worlds=WORLDS, seed=seed, combat=True, auto_target=True)
    env.play(*[(0, 2)] * 4, (0, 0))
    assert_even(np.nonzero(by_slot(env, "food") == 11)[1])


@settings(seeded, max_examples=3)
@given(seed=seeds)
@pytest.mark.parametrize("auto_target", [False, True])
def test_ties_among_the_nearest_and_the_weakest_favour_no_slot(scene, auto_target, seed):
    rules = {"combat": True, "auto_target": auto_target, "visible": 1}
    env = scene(".. .. ..", *AROUND, RIVALS[0], worlds=WORLDS, seed=seed, **rules)
    branches = 3 - auto_target
    env.play(*[(0, 0, 0)[:branches]] * 4, (0, 2, 0)[:branches])
    assert_even(by_slot(env, "attack_target")[:, 4])


@settings(seeded, max_examples=3)
@given(seeds)
def test_a_scarce_birth_favours_no_slot(seed):
    env = Survival(WORLDS, 4, 2, map=[[0]], births_per_tick=1)
    env.reset(seed)
    first = env.alive.copy()
    assert_even(np.flatnonzero(first) % 4)
    env.step(env.new_actions())
    assert_even(np.flatnonzero(env.alive & ~first) % 4)
