"""A person's presses, and the actions that they become."""

import pytest

from forge.display import seat as seats
from forge.display.actions import Branch
from forge.display.controls import Controls
from forge.display.seat import Seat, keys_of
from tests.view.worlds import Nim, Walk


def seated(env, agent, turns=False):
    env.reset(0)
    seat = Seat(env, agent, turns)
    seat.look(env)
    return seat


def played(seat, env):
    """The seat's action in the next tick, where the policy would take the last choice."""
    assert seat.is_ready
    actions = env.new_actions()
    actions[0]["action"][:] = env.action_layouts[0].branches - 1
    seat.steer(actions)
    env.step(actions)
    seat.look(env)
    return actions[0]["action"][seat.slot].tolist()


def tap(seat, *presses):
    for press in presses:
        seat.obey({"press": press})
        seat.obey({"release": True})


def test_real_time_starts_with_a_move_and_then_idles(monkeypatch):
    seat = seated(env := Walk(), "walker1")
    assert not seat.is_ready
    tap(seat, [0, 1], [0, 2])
    assert [played(seat, env) for _ in range(3)] == [1, 2, 0]
    monkeypatch.setattr(seats, "_REPEAT_SECONDS", 0)
    seat.obey({"press": [0, 1]})
    assert [played(seat, env) for _ in range(2)] == [1, 1]
    seat.end_episode()
    seat.look(env)
    assert not seat.is_ready


def test_turn_by_turn_every_tick_waits():
    seat = seated(env := Walk(), "0", turns=True)
    tap(seat, [0, 1])
    assert played(seat, env) == 1 and not seat.is_ready
    seat.obey({"turns": False})
    assert played(seat, env) == 0


@pytest.mark.parametrize(("turns", "moves"), [(True, [2, 1, 1, 2]), (False, [2, 1, 0, 0])])
def test_quick_presses_keep_their_order_and_turn_by_turn_none_is_lost_or_late(turns, moves):
    controls = Controls(seat := seated(env := Walk(), "0", turns))
    controls.add_pages(1)
    controls.obey({"speed": 0.1})
    tap(controls, [0, 2], [0, 1], [0, 1], [0, 2])
    is_due, taken = zip(*((controls.take_turn(0), played(seat, env)) for _ in moves), strict=True)
    assert (list(taken), is_due) == (moves, (True, turns, turns, turns))


def test_a_press_in_a_pause_is_not_played_after_it():
    controls = Controls(seat := seated(Walk(), "0"))
    for order in {"paused": True}, {"press": [0, 1]}, {"paused": False}:
        controls.obey(order)
    assert not seat.is_ready


def test_a_game_of_turns_waits_although_it_has_an_action_named_stop():
    env = Nim(sticks=9)
    env.action_names = "stop", "roll", "roll twice"
    tap(seat := seated(env, "a"), [0, 1])
    assert played(seat, env) == 1
    played(seat, env)  # b's turn
    assert not seat.is_ready and not seat.describe()["idles"]


def test_what_is_not_legal_or_not_ones_turn_is_not_taken():
    seat = seated(env := Nim(sticks=5), "b")
    tap(seat, [0, 0])
    played(seat, env)  # a takes 3
    tap(seat, [0, 2], [0, 3], [0, -1], [1, 0], [-1, 0], [0, 0.0], [0], "00", None, [0, "0"])
    assert not seat.is_ready
    tap(seat, [0, 1])
    assert played(seat, env) == 1 and env.reward.tolist() == [-1, 1]


def test_a_further_branch_holds_its_choice(meadow):
    seat = seated(meadow, "0_0", turns=True)
    tap(seat, [1, 3])
    assert not seat.is_ready
    tap(seat, [0, 0], [0, 0])
    assert [played(seat, meadow) for _ in range(2)] == [[0, 3, 0]] * 2


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ("right,down,stay,interact", ["ArrowRight", "ArrowDown", ".", " "]),
        ("North,attack 1,attack 0,attack 10", ["ArrowUp", "1", "0", "q"]),
        (",o(0 1),,up,up", ["1", "2", "3", "ArrowUp", "4"]),
    ],
)
def test_keys_follow_the_names(names, keys):
    assert keys_of((Branch("", 0, (), tuple(names.split(","))),)) == [keys]
