"""Spaces as flat tables."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from forge import EnvError, UsageError
from forge.spaces import ActionLayout, Layout, Padded, describe, rebuild

MIXED = Box(np.float32([-2, 5, -np.inf, -np.inf]), np.float32([4, np.inf, -3, np.inf]))
SPACES = [
    MIXED,
    Box(0, 1, ()),
    Box(0, 255, (4, 4, 3), np.uint8),
    Discrete(3, start=-1),
    MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -2]]),
    MultiBinary([2, 2]),
    Dict(b=Tuple([Discrete(2), MIXED]), a=Dict(c=MultiBinary(3))),
]


@pytest.mark.parametrize("space", SPACES)
def test_values_and_descriptions_round_trip(space):
    layout = Layout(space)
    space.seed(0)
    values, one_by_one, at_once = [space.sample(), space.sample()], *map(layout.allocate, (3, 3))
    assert space.contains(layout.read(at_once, 1))
    assert layout.write_many(at_once, [2, 0], values)
    for row, value in zip((2, 0), values, strict=True):
        layout.write(one_by_one, row, value)
        np.testing.assert_equal(layout.read(at_once, row), value)
    np.testing.assert_equal(one_by_one, at_once)
    assert Layout(rebuild(json.loads(json.dumps(describe(space), allow_nan=False)))) == layout


def test_key_order_does_not_matter_but_bounds_do():
    parts = [("b", Discrete(2)), ("a", Tuple([MIXED]))]
    assert Layout(Dict(parts)) == Layout(Dict(parts[::-1]))
    assert [leaf.key for leaf in Layout(Dict(parts)).leaves] == ["a.0", "b"]
    assert Layout(Discrete(2)) != Layout(Discrete(2, start=1))


@pytest.mark.parametrize(
    ("value", "complaint"),
    [({}, "missing"), ({"k": [1, 2]}, "shape"), ({"k": np.nan}, "NaN"), ({"k": 3}, "outside")],
)
def test_a_value_that_does_not_fit_names_its_key(value, complaint):
    layout = Layout(Dict(k=Discrete(3)))
    assert not layout.write_many(layout.allocate(2), [0, 1], [{"k": 0}, value])
    with pytest.raises(EnvError, match=f"key 'k' .*{complaint}"):
        layout.write(layout.allocate(1), 0, value)


def test_box_actions_are_finite_and_within_mixed_bounds():
    draws = np.repeat([[0.0], [1e9], [-1e9], [np.nan]], 4, axis=1)
    actions = ActionLayout(MIXED).decode(np.zeros((4, 0), int), draws)["action"]
    assert actions[0].tolist() == [1, 6, -4, 0]
    assert np.isfinite(actions).all() and all(MIXED.contains(action) for action in actions)


def test_choices_count_from_the_start_of_their_space():
    layout = ActionLayout(Tuple([Discrete(3, start=5), MultiBinary(2)]))
    table = layout.decode(np.array([[2, 0, 1]]), np.zeros((1, 0)))
    assert (layout.branches.tolist(), layout.logits) == ([3, 2, 2], 7)
    np.testing.assert_equal(layout.read(table, 0), (7, [0, 1]))


def test_other_spaces_are_refused_by_name():
    with pytest.raises(UsageError, match=r"Sequence at key 'a\.0'"):
        Layout(Dict(a=Tuple([Sequence(Discrete(2))])))


def test_a_discrete_spaces_dtype_and_a_padded_sequence_are_saved():
    narrow = Discrete(3)
    narrow.dtype = np.dtype(np.int32)
    for space in narrow, Padded(Dict(b=Discrete(2), a=MIXED), True, 5):
        assert Layout(rebuild(json.loads(json.dumps(describe(space))))) == Layout(space)
