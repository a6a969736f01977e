"""Rules, teams and maps."""

import numpy as np
import pytest

from forge.envs.survival import Rules, Survival
from forge.envs.survival.terrain import birthplaces, make_map
from forge.errors import UsageError
from forge.survival_layout import FOREST, GRASS, LAVA, STONE, WATER


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regrowht": 0.1}, "Did you mean 'regrowth'"),
        ({"regrowth": 2}, "regrowth must be a number from 0 to 1"),
        ({"max_health": 2.5}, "max_health must be a whole number from 1"),
        ({"births_per_tick": 0}, "births_per_tick must be a whole number from 1"),
        ({"alive_reward": float("nan")}, "alive_reward must be a number"),
        ({"view": 8}, "view must be odd"),
        ({"size": 20}, "size must be at least 21"),
        ({"water_below": 0.9}, "rising order"),
        ({"map": [[0, 0], [0]]}, "rows of equal length"),
        ({"map": [[0, 6]]}, "5 lava"),
        ({"map": "grass"}, "5 lava"),
        ({"map": [[3, 5]]}, "no tile to be born on"),
        ({"agents": 4}, r"populations must be from 1 to agents \(4\)"),
        ({"worlds": 0}, "worlds must be a whole number of at least 1"),
        ({"team_sizes": [2, 0]}, "each of team_sizes"),
        ({"team_sizes": 3}, "list of slot counts"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(UsageError, match=message):
        Survival(**settings)


def test_teams_get_near_equal_shares_or_the_given_ones():
    env = Survival(agents=11, populations=3)
    assert {team.name: len(team.agents) for team in env.teams} == {"0": 4, "1": 4, "2": 3}
    assert Survival(2, team_sizes=[1, 2]).team.tolist() == [0, 1, 1, 0, 1, 1]


def test_spaces_do_not_depend_on_the_crowd():
    assert Survival(agents=16, populations=1).obs_layouts[0] == Survival().obs_layouts[0]


def test_a_map_is_terrain_in_a_ring_in_a_border():
    tiles = make_map(Rules(), np.random.default_rng(0))
    expected = np.pad(
        np.pad(tiles[10:70, 10:70], 1, constant_values=GRASS), 9, constant_values=LAVA
    )
    assert (tiles == expected).all()


def test_terrain_has_its_shares_and_comes_in_patches():
    land = np.array([make_map(Rules(), np.random.default_rng(seed)) for seed in range(30)])
    land = land[:, 10:70, 10:70]
    shares = np.bincount(land.ravel())[[WATER, GRASS, FOREST, STONE]] / land.size
    assert shares == pytest.approx([0.08, 0.48, 0.29, 0.15], abs=0.02)
    by_chance = (shares**2).sum()
    assert (land[:, 1:] == land[:, :-1]).mean() > by_chance + 0.05
    assert (land[:, 10:] == land[:, :-10]).mean() == pytest.approx(by_chance, abs=0.03)


def test_births_on_a_given_map_use_its_outermost_walkable_tiles():
    tiles = np.pad(np.zeros((3, 3), int), 1, constant_values=LAVA)
    tiles[1, 1] = WATER
    rules = Rules(map=tiles)
    assert rules == Rules(map=tiles.tolist())
    assert birthplaces(rules).tolist() == [[1, 2], [1, 3], [2, 1], [2, 3], [3, 1], [3, 2], [3, 3]]
