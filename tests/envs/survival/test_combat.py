"""Attacks. An action is (move, style, target)."""

import pytest

NONE, MELEE, RANGED, MAGE = range(4)
EAST = 4
REST = (0, NONE, 0)
FIELD = "....... " * 7
HUNGRY = {"food": 12, "water": 12}


@pytest.mark.parametrize(
    ("style", "reach", "damage"), [(MELEE, 1, 10), (RANGED, 2, 2), (MAGE, 3, 1)]
)
def test_each_style_has_its_range_and_damage_even_on_allies(scene, style, reach, damage):
    for distance, lost in ((reach, damage), (reach + 1, 0)):
        victim = {"row": distance, "column": distance, **HUNGRY}
        after = scene(FIELD, HUNGRY, victim, combat=True).play((0, style, 0), REST)
        assert (after["health"][1], after["damage"][1]) == (10 - lost, lost)
        assert (after["food"][0], after["water"][0]) == (11 + lost, 11 + lost)
        assert after["attack_target"] == [1 if lost else -1, -1]
        assert after["attack_style"] == [style if lost else NONE, NONE]


def test_theft_is_limited_by_what_the_target_has_and_the_thief_can_hold(scene):
    env = scene(FIELD, {"food": 5}, {"food": 1, "water": 9}, combat=True)
    after = env.play((0, RANGED, 0), REST)
    assert (after["food"], after["water"]) == ([5, 0], [31, 6])


def test_loot_cannot_be_stolen_in_the_tick_it_is_taken(scene):
    env = scene(FIELD, {"food": 0}, {"food": 9}, combat=True, worlds=20)
    env.play((0, RANGED, 0), (0, RANGED, 0))
    assert {tuple(env.snapshot(world)["food"]) for world in range(20)} == {(1, 6)}


def test_two_agents_can_kill_each_other(scene):
    env = scene(FIELD, {}, {}, combat=True)
    env.play((0, MELEE, 0), (0, MELEE, 0))
    assert env.infos["death/killed"].tolist() == [1, 1]


def test_the_killed_do_not_flee_eat_or_heal(scene):
    env = scene("..F", {}, {"column": 1}, combat=True)
    after = env.play((0, MELEE, 0), (EAST, NONE, 0))
    assert (after["alive"], after["died_column"]) == ([True, False], [-1, 1])
    assert after["tiles"] == [[0, 0, 1]]


def test_an_attacker_cannot_step_into_range(scene):
    after = scene("...", {}, {"column": 2}, combat=True).play((EAST, MELEE, 0), REST)
    assert (after["column"], after["damage"]) == ([1, 2], [0, 0])


def test_mage_blocks_two_moves_and_damage_shows_for_one_tick(scene):
    env = scene(FIELD, {}, {"column": 1}, combat=True)
    ticks = [env.play((0, style, 0), (EAST, NONE, 0)) for style in (MAGE, NONE, NONE)]
    victim = [(tick["column"][1], tick["frozen"][1], tick["damage"][1]) for tick in ticks]
    assert victim == [(1, 1, 1), (1, 0, 0), (2, 0, 0)]


@pytest.mark.parametrize(("age", "expected"), [(14, [10, 11, 1]), (15, [9, 10, 0])])
def test_the_young_cannot_be_hurt_robbed_or_frozen(scene, age, expected):
    env = scene(FIELD, {"age": 0}, {"age": age, **HUNGRY}, combat=True)
    after = env.play((0, MAGE, 0), (EAST, NONE, 0))
    assert [after[key][1] for key in ("health", "food", "column")] == expected


def test_the_target_is_a_row_of_the_observation(scene):
    env = scene(FIELD, {}, {"column": 2}, {"column": 1}, combat=True)
    assert env.masks[0][0, 5:].tolist() == [1] * 4 + [1, 1] + [0] * 6
    assert env.play((0, RANGED, 1), REST, REST)["damage"] == [0, 2, 0]


def test_an_agent_alone_keeps_one_legal_target_and_does_not_hit_itself(scene):
    env = scene(FIELD, {}, combat=True)
    assert env.masks[0][0, 9:].tolist() == [1] + [0] * 7
    assert env.play((0, MELEE, 0))["health"] == [10]


@pytest.mark.parametrize("attack", [(MELEE, 1), (MELEE, 8), (MELEE, -8), (4, 0), (-1, 0)])
def test_illegal_attacks_do_nothing(scene, attack):
    assert scene(FIELD, {}, {}, combat=True).play((0, *attack), REST)["damage"] == [0, 0]


def test_auto_target_picks_the_weakest_other_that_is_in_range_and_can_be_hurt(scene):
    agents = [
        {"health": 1},
        {"health": 2, "age": 0},
        {"health": 2, "column": 3},
        {"health": 9},
        {"health": 5, "column": 2},
    ]
    env = scene(FIELD, *agents, combat=True, auto_target=True, visible=1)
    assert env.teams[0].action_space.nvec.tolist() == [5, 4]
    rest = [(0, NONE)] * 4
    assert env.play((0, RANGED), *rest)["attack_target"][0] == 4
    assert env.play((0, MELEE), *rest)["attack_target"][0] == 3
