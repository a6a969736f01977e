import numpy as np
import pytest

from forge import Config, UsageError
from forge.arena import record
from tests.arena.conventions import GAME, LENGTH


def test_a_runs_rows_hold_what_it_saw_chose_and_earned(pool):
    play = record(pool / "1", ticks=2 * LENGTH, worlds=3, deterministic=True)
    columns = {key: column.reshape(2, LENGTH, 6) for key, column in play.items() if key != "mask"}
    assert (columns["action"] == 1).all()
    assert (columns["reward"] == 0.5).all()
    assert (columns["obs"] == 2 * (np.arange(LENGTH) > 0)[:, None]).all()
    assert (columns["terminated"] == (np.arange(LENGTH) == LENGTH - 1)[:, None]).all()
    assert columns["episode"][:, 0].tolist() == [[0, 0, 1, 1, 2, 2], [3, 3, 4, 4, 5, 5]]


def test_a_reward_goes_to_the_last_move_of_an_agent_that_waits():
    def first_free(obs, mask, generator):
        return mask.argmax(1)

    play = record(first_free, Config(env="pettingzoo:classic/tictactoe_v3"), ticks=7, worlds=1)
    assert play["action"].tolist() == list(range(7))
    assert play["mask"].sum(1).tolist() == list(range(9, 2, -1))
    assert play["reward"].tolist() == [0, 0, 0, 0, 0, -1, 1]
    assert play["terminated"].tolist() == [False] * 5 + [True] * 2


@pytest.mark.parametrize("name", ["ticks", "worlds"])
def test_a_count_of_none_is_refused(name):
    with pytest.raises(UsageError, match=name):
        record("random", Config(env=GAME["env"]), **{name: None})


def test_unlike_teams_are_recorded_one_at_a_time():
    config = Config(env=GAME["env"], env_kwargs={"unlike": True})
    with pytest.raises(UsageError, match="crew, pilot"):
        record("random", config)
    assert record("random", config, ticks=2, worlds=1, team="pilot")["agent"].tolist() == [1, 1]
