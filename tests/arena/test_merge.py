import numpy as np
import pytest

from forge import Config
from forge.errors import UsageError
from forge.play.merge import merge

TICTACTOE = "pettingzoo:classic/tictactoe_v3"


def seats(merged, worlds):
    env = merged.make_env(worlds)
    return env, merged.seating(env).reshape(worlds, -1)


def test_entrants_get_equal_shares_and_populations_their_own_teams(eight, one):
    merged = merge([eight, one], Config(agents=32))
    env, seating = seats(merged, 1)
    assert [len(team.agents) for team in env.teams] == [2] * 8 + [16]
    assert seating[0].tolist() == env.team.tolist()
    assert merged.entrant_of_player.tolist() == [0] * 8 + [1]


def test_one_run_may_enter_twice_with_a_slot_for_each_population(eight):
    merged = merge([eight, eight], Config())
    assert merged.names == [eight, eight]
    assert sorted(seats(merged, 1)[1][0]) == list(range(16))


def test_spare_slots_and_the_bench_take_turns(eight):
    merged = merge([eight, eight + ":0", "forager"], Config(agents=16))
    _, seating = seats(merged, 24)
    assert np.bincount(seating.ravel()).tolist() == [16] * 16 + [128]
    for world in seating:
        assert sorted(np.bincount(merged.entrant_of_player[world])) == [5, 5, 6]
    assert (merged.seating(merged.make_env(2), first_world=5) == seating[5:7].ravel()).all()


def test_the_world_is_the_first_trained_entrants_under_the_flags(save_run):
    run = save_run(populations=2, env_kwargs={"regrowth": 0.5, "team_sizes": [2, 4]})
    env = merge(["random", run], Config()).make_env(1)
    assert (env.slots, env.rules.regrowth) == (6, 0.5)
    assert merge(["random", run], Config(agents=10)).make_env(1).slots == 10


def test_another_spelling_of_the_runs_env_keeps_its_keywords(save_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "copied.py").write_text("from forge.envs.survival import Survival\n")
    run = save_run(env="copied.py:Survival", agents=4, populations=1, env_kwargs={"regrowth": 0.5})
    env = merge([run, "random"], Config(env="./copied.py:Survival")).make_env(1)
    assert (env.slots, env.rules.regrowth) == (4, 0.5)


def test_every_pair_plays_a_two_sided_game_from_both_seats():
    _, seating = seats(merge(["random"] * 3, Config(env=TICTACTOE)), 6)
    assert seating.tolist() == [[0, 1], [1, 0], [0, 2], [2, 0], [1, 2], [2, 1]]


def test_a_population_keeps_the_side_that_it_learned(save_run):
    run = save_run(env=TICTACTOE, mapping="agent")
    assert seats(merge([run, run], Config()), 2)[1].tolist() == [[0, 3], [2, 1]]


def test_it_keeps_that_side_however_the_game_is_spelt(save_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "board.py").write_text(
        "from pettingzoo.classic.tictactoe_v3 import env\n"
        "def side(agent): return 'second' if agent == 'player_2' else 'first'\n"
    )
    run = save_run(env="board.py:env", mapping="board.py:side")
    merged = merge([run, run], Config(env="./board.py:env"))
    assert seats(merged, 2)[1].tolist() == [[0, 3], [2, 1]]


def test_a_runs_scripts_do_not_play_for_it(save_run):
    run = save_run(env=TICTACTOE, mapping="agent", per_population={0: {"script": "random"}})
    merged = merge([run, "random"], Config())
    assert seats(merged, 2)[1].tolist() == [[0, 1], [1, 0]]
    assert merged.players[0].name == f"{run}/player_2"
    run = save_run(agents=4, populations=2, per_population={1: {"script": "forager"}})
    assert [player.name for player in merge([run], Config()).players] == [f"{run}/0"]


def test_misfits_are_refused_by_name(one, save_run):
    fighter = save_run(agents=4, populations=1, combat=True)
    with pytest.raises(UsageError, match=f"'{fighter}' does not fit.*MultiDiscrete"):
        merge([one, fighter], Config())
    with pytest.raises(UsageError, match=f"'{one}' does not fit"):
        merge([one, "random"], Config(env=TICTACTOE))
    with pytest.raises(UsageError, match="forager plays only"):
        merge(["random", "forager"], Config(env=TICTACTOE))


def test_too_few_seats_are_refused():
    with pytest.raises(UsageError, match=r"3 entrants.* has 2\. Raise --agents"):
        merge(["random"] * 3, Config(agents=2))
    with pytest.raises(UsageError, match="more sides"):
        merge(["random"] * 2, Config(env="gym:CartPole-v1"))
