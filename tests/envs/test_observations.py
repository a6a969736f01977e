"""Observations, masks and actions on their way through an adapter, and the checks on them."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from forge import EnvError
from forge.envs.checks.validate import problems, validate
from forge.envs.sampling import random_actions
from forge.spaces import ActionLayout
from tests.envs.toys import LINE, Fixed, Play, Tally, raw_observation, start, step


def test_nested_observations_are_stored_by_key():
    parts = Tuple([Discrete(3, start=-1), Box(0, 1, ())])
    space = Dict([("z", parts), ("image", Box(0, 255, (2, 2, 1), np.uint8))])
    env = start(lambda: Fixed(space, {"image": np.full((2, 2, 1), 200, np.uint8), "z": (-1, 0.5)}))
    obs = env.obs[0]
    assert (obs["z.0"].tolist(), obs["z.1"].tolist()) == ([-1], [0.5])
    assert (obs["image"].dtype, obs["image"].sum()) == (np.uint8, 800)


def test_the_environment_gets_only_values_of_its_own_action_space():
    box = Box(np.float32([-1, 5, -np.inf]), np.float32([1, np.inf, np.inf]))
    space = Dict(
        move=Discrete(3, start=7), rest=Tuple([box, MultiBinary(2), MultiDiscrete([2, 3])])
    )
    env, rng = start(lambda: Fixed(LINE, [0.0], space)), np.random.default_rng(0)
    for _ in range(30):
        step(env, rng)
    assert all(space.contains(action) for action in env.envs[0].actions)
    assert {action["move"] for action in env.envs[0].actions} == {7, 8, 9}


def test_a_mask_is_taken_out_of_the_observation():
    mask = np.int8([0, 1, 1])
    for name, key in (("observation", "obs"), ("place", "place")):
        space = Dict({name: LINE, "action_mask": MultiBinary(3)})
        env = start(lambda: Fixed(space, {name: [4.0], "action_mask": mask}))  # noqa: B023
        assert {k: v.tolist() for k, v in env.obs[0].items()} == {key: [[4]]}
        assert env.masks[0].tolist() == [[False, True, True]]
        assert space.contains(raw_observation(env, 0))


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (Discrete(3), [True, False, True], [1, 0, 1]),
        (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 1, 0])), [0, 1, 1, 1, 0]),
        (MultiDiscrete([2, 3]), np.int8([0, 1, 1, 1, 0]), [0, 1, 1, 1, 0]),
        (MultiDiscrete([2, 2]), np.int8([[0, 1], [1, 0]]), [0, 1, 1, 0]),
        (MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (Dict(b=Discrete(2), c=LINE, a=Discrete(2)), {"b": [0, 1]}, [1, 1, 0, 1]),
        (Tuple([LINE, Discrete(2)]), (None, [1, 0]), [1, 0]),
    ],
)
def test_masks_in_the_info(space, mask, flat):
    env = start(lambda: Fixed(LINE, [0.0], space, {"action_mask": mask}))
    assert env.masks[0][0].tolist() == flat


def test_a_masked_agent_may_die_and_its_mask_does_not_outlive_it():
    def spoil(tick, *dicts):
        if tick == 0:
            dicts[-1]["b"] = {"action_mask": np.int8([0, 1])}

    env = start(lambda: Play(["a b", "a b!", "a b"], ["a", "b"], spoil))
    step(env, np.random.default_rng(0))
    assert env.envs[0].actions[0]["b"] == 1
    step(env)
    assert env.masks[0].all()


@pytest.mark.parametrize(
    ("part", "value", "complaint"),
    [
        (0, np.zeros(2), r"observation key 'obs' has shape \(2,\), not \(1,\)"),
        (0, "x", "observation key 'obs' is 'x', which is not numeric"),
        (0, [np.nan], "observation key 'obs' is NaN or infinite"),
        (1, np.inf, "key 'reward' is NaN or infinite"),
        (1, None, "key 'reward' is None, not a number"),
        (4, {"action_mask": [1, 1, 1]}, "key 'action_mask' has 3 entries, not 2"),
        (4, {"action_mask": [0, 0]}, "key 'action_mask' allows no choice"),
    ],
)
def test_a_bad_value_is_named_with_its_agent_key_and_tick(part, value, complaint):
    def spoil(tick, *dicts):
        if tick == 2:
            dicts[part]["b"] = value

    env = start(lambda: Play(["a b"] * 3, ["a", "b"], spoil))
    with pytest.raises(EnvError, match=f"Agent 'b' at tick 2: {complaint}"):
        for tick in (1, 2):
            step(env)
            validate(env, tick)


def test_a_discrete_observation_outside_its_space_is_refused():
    with pytest.raises(EnvError, match="tick 0: observation key 'obs' is 0, outside 1 to 3"):
        start(lambda: Fixed(Discrete(3, start=1), 0))


def test_an_unsupported_space_is_refused_by_name():
    with pytest.raises(EnvError, match="Text at key 'word'"):
        start(lambda: Fixed(Dict(word=Text(3)), {"word": "x"}))


def test_only_rows_that_are_read_are_checked():
    env = Tally()
    env.obs[0]["obs"][:, 0] = 1e30, np.nan
    env.final_obs[0]["obs"][0] = np.inf
    env.masks[0][1] = env.alive[1] = env.acts[1] = False
    assert not list(problems(env, 4))
    env.truncated[0] = env.acts[1] = True
    assert list(problems(env, 4)) == [
        "Agent 'b' at tick 4: key 'acts' is set, but it is not alive.",
        "Agent 'a' at tick 4: final observation key 'obs' is NaN or infinite.",
        "Agent 'b' at tick 4: key 'action_mask' allows no choice in branch 0.",
    ]


def test_replaced_arrays_are_checked():
    env = Tally()
    env.obs[0]["obs"], env.alive = np.zeros((2, 3)), np.ones(2, int)
    flags, shape = problems(env, 1)
    assert "'alive' is int64, not bool" in flags
    assert "observation key 'obs' has shape (2, 3)" in shape


def test_random_actions_are_uniform_among_the_legal_ones():
    layout, mask = (
        ActionLayout(MultiDiscrete([3, 2])),
        np.tile(np.bool_([1, 0, 1, 0, 1]), (4000, 1)),
    )
    actions = random_actions(layout, mask, np.random.default_rng(0))["action"]
    assert np.bincount(actions[:, 0]) / 4000 == pytest.approx([0.5, 0, 0.5], abs=0.03)
    assert (actions[:, 1] == 1).all()
    assert random_actions(layout, mask[:0], np.random.default_rng(0))["action"].shape == (0, 2)
