"""Tiles, upkeep, deaths and births."""

import numpy as np
import pytest

from forge.envs.survival import Survival
from forge.survival_layout import FOREST, SCRUB

STAY, NORTH, SOUTH, WEST, EAST = range(5)
CENTRE = {"row": 1, "column": 1}


def causes(env, slot=0):
    return [name for name, flags in env.infos.items() if flags[slot]]


def test_moves_go_one_tile_and_agents_share_tiles(scene):
    after = scene("... ... ...", *[CENTRE] * 6).play(STAY, NORTH, SOUTH, WEST, EAST, EAST)
    assert after["row"] == [1, 0, 2, 1, 1, 1]
    assert after["column"] == [1, 1, 1, 0, 2, 2]


def test_water_stone_and_the_edge_block_and_are_masked_but_lava_is_not(scene):
    env = scene(".~. #.! .F.", CENTRE, CENTRE, {})
    assert env.masks[0].tolist() == [[1, 0, 1, 0, 1], [1, 0, 1, 0, 1], [1, 0, 0, 0, 0]]
    after = env.play(NORTH, WEST, NORTH)
    assert (after["row"], after["column"]) == ([1, 1, 0], [1, 1, 0])


@pytest.mark.parametrize("move", [-1, 5, 2**62, -(2**63)])
def test_a_move_out_of_range_stays(scene, move):
    after = scene("... ... ...", CENTRE).play(move)
    assert (after["row"], after["column"], after["health"]) == ([1], [1], [10])


def test_lava_kills_even_the_young_and_leaves_an_empty_slot(scene):
    env = scene(".!", {"age": 0})
    after = env.play(EAST)
    assert (after["died"], after["died_row"], after["died_column"]) == ([True], [0], [1])
    assert (env.reward[0], env.terminated[0], causes(env)) == (-1, True, ["death/lava"])
    assert not env.alive[0] and not env.acts[0]
    assert not any(array.any() for array in env.obs[0].values())
    env.play(WEST)
    assert (env.reward[0], env.terminated[0], causes(env)) == (0, False, [])


def test_a_forest_feeds_once_and_turns_to_scrub(scene):
    env = scene(".F", {"food": 10})
    after = env.play(EAST)
    assert (after["food"], after["tiles"][0][1]) == ([14], SCRUB)
    assert env.play(STAY)["food"] == [13]


def test_food_and_water_are_capped_before_upkeep(scene):
    after = scene("F~", {"food": 30, "water": 30}).play(STAY)
    assert (after["food"], after["water"]) == ([31], [31])


def test_water_serves_the_four_tiles_beside_it_and_never_runs_out(scene):
    places = [{"row": row, "column": column, "water": 5} for row, column in np.ndindex(3, 3)]
    env = scene("... .~. ...", *places[:4], *places[5:])
    env.play(*[STAY] * 8)
    assert env.play(*[STAY] * 8)["water"] == [3, 13, 3, 13, 13, 3, 13, 3]


def test_two_lakes_give_one_drink(scene):
    assert scene("~.~", {"column": 1, "water": 5}).play(STAY)["water"] == [9]


@pytest.mark.parametrize("chance", [0, 0.025, 0.5, 1])
def test_scrub_regrows_with_its_chance_on_every_tile(scene, chance):
    env = scene("sss sss ss.", {"row": 2, "column": 2}, worlds=1000, regrowth=chance, view=3)
    env.play(STAY)
    grown = np.mean([env.snapshot(world)["tiles"] == FOREST for world in range(1000)], axis=0)
    error = np.sqrt(chance * (1 - chance) / 1000)
    assert grown.ravel()[:8] == pytest.approx(chance, abs=4 * error)
    assert grown.ravel()[:8].mean() == pytest.approx(chance, abs=1.5 * error)
    assert grown[2, 2] == 0


@pytest.mark.parametrize(
    ("food", "water", "health"),
    [(17, 17, 6), (16, 32, 5), (32, 16, 5), (2, 2, 5), (1, 9, 4), (9, 1, 4), (1, 1, 3)],
)
def test_upkeep_heals_above_half_and_hurts_when_empty(scene, food, water, health):
    after = scene(".", {"health": 5, "food": food, "water": water}).play(STAY)
    assert (after["health"], after["food"], after["water"]) == ([health], [food - 1], [water - 1])


def test_an_agent_that_finds_nothing_dies_on_its_36th_tick():
    env = Survival(agents=1, populations=1, map=[[0]])
    env.reset(0)
    first_life, rewards = env.life[0], []
    for _ in range(36):
        env.step(env.new_actions())
        rewards.append(env.reward[0])
    assert rewards == [0] * 35 + [-1]
    assert env.terminated[0] and env.alive[0] and env.life[0] != first_life
    assert env.obs[0]["own"][0].tolist() == [0, 10, 32, 32, 0, 0, 0, 0]


@pytest.mark.parametrize(("empty", "cause"), [("food", "death/starved"), ("water", "death/thirst")])
def test_the_cause_of_death_is_what_ran_out(scene, empty, cause):
    env = scene(".", {"health": 1, empty: 0})
    env.play(STAY)
    assert causes(env) == [cause]


def test_rewards_are_settings(scene):
    env = scene(".!", {}, {}, alive_reward=1, death_reward=-3)
    env.play(STAY, EAST)
    assert env.reward.tolist() == [1, -3]


def test_births_cover_the_ring_and_nothing_else():
    env = Survival(agents=4000)
    env.reset(0)
    born = env.snapshot()
    ring = {place for place in np.ndindex(80, 80) if min(*place, 79 - max(place)) == 9}
    assert set(zip(born["row"], born["column"], strict=True)) == ring


def test_births_per_tick_fills_the_world_slowly():
    env = Survival(agents=4, populations=2, births_per_tick=1)
    env.reset(0)
    living = []
    for _ in range(6):
        living.append(env.alive.sum())
        env.step(env.new_actions())
    assert living == [1, 2, 3, 4, 4, 4]


def test_random_cap_is_uniform_and_holds(legal_actions):
    env = Survival(800, 4, 2, random_cap=True, map=[[0, 5]], view=3)
    env.reset(0)
    caps = env.alive.reshape(800, 4).sum(axis=1)
    assert np.bincount(caps) == pytest.approx([0, 200, 200, 200, 200], abs=40)
    env.step(legal_actions(env, np.random.default_rng(0)))
    assert env.terminated.any()
    assert (env.alive.reshape(800, 4).sum(axis=1) == caps).all()


def test_visits_count_agent_steps(scene):
    env = scene("..!", {}, {"column": 1})
    env.play(STAY, EAST)
    env.play(EAST, EAST)
    assert env.visits.tolist() == [[[1, 1, 1]]]
    env.reset(0)
    assert not env.visits.any()
