"""Masks under other names, text, sequences and casts."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text
from pettingzoo.utils import OrderEnforcingWrapper

import forge
from forge import EnvError
from forge.check import examine
from forge.config import origins
from forge.envs.source import EnvSource
from tests.envs.digits import Pair, Parallel, Single, Turns
from tests.envs.toys import LINE, Fixed, Tally, start, step

MASK, BYTE = np.int8([0, 1, 0]), Box(0, 255, (1,), np.uint8)
WITH_MASK = Dict(obs=LINE, mask=MultiBinary(3)), {"obs": [0.0], "mask": MASK}


def with_method(cls, method, name="action_masks"):
    return type("Masked", (cls,), {name: method})


class Unlucky(Single):
    """Naming the digit is forbidden, by an attribute that only a reset makes."""

    def deal(self):
        self.action_masks = np.arange(3) != super().deal()
        return self.digit


class Computed(Single):
    """The same by a property, which fails before a reset."""

    action_masks = property(lambda self: np.arange(3) != self.digit)


@pytest.mark.parametrize(
    "make",
    [
        with_method(Single, lambda self: MASK.astype(bool)),
        with_method(Single, lambda self: torch.tensor(MASK)),
        with_method(Pair, lambda self: [MASK.tolist()] * 2, "get_avail_actions"),
        with_method(Pair, property(lambda self: [MASK] * 2), "get_avail_actions"),
        with_method(Parallel, lambda self: dict.fromkeys(self.agents, MASK)),
        with_method(Parallel, lambda self, agent: MASK),
        with_method(Parallel, {"red": MASK, "blue": MASK}),
        with_method(Turns, lambda self: MASK),
        lambda: OrderEnforcingWrapper(with_method(Turns, property(lambda self: MASK))()),
        lambda: Fixed(*WITH_MASK),
        lambda: Fixed(LINE, [0.0], info={"mask": MASK}),
    ],
)
def test_masks_come_from_the_game_or_a_short_key_unless_a_saved_reading_says_otherwise(make):
    env = start(make, mask_key=True)
    step(env, np.random.default_rng(0))
    assert (env.masks[0][env.acts] == MASK).all() and "mask" not in env.obs[0]
    assert start(make, readings={"mask_method": False, "mask_key": False}).masks[0].all()


@pytest.mark.parametrize("game", [Unlucky, Computed])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda game: game(),
        lambda game: gymnasium.wrappers.TimeLimit(game(), 9),
        lambda game: gymnasium.vector.SyncVectorEnv([game] * 2, autoreset_mode="SameStep"),
    ],
)
def test_an_attribute_or_a_property_is_read_anew_at_every_tick(game, wrap):
    env, rng = start(lambda: wrap(game), 3), np.random.default_rng(0)
    for _ in range(12):
        assert (env.masks[0] == (np.arange(3) != env.obs[0]["obs"][:, None])).all()
        step(env, rng)


def test_an_attribute_that_is_no_mask_is_a_switch_or_is_named():
    assert start(with_method(Single, True)).masks[0].all()
    assert start(with_method(Parallel, None)).masks[0].all()
    with pytest.raises(EnvError, match=r"has 9 entries, not 3.*the game's action_masks"):
        start(with_method(Single, np.eye(3)))
    with pytest.raises(AttributeError, match="'typo'"):
        start(with_method(Single, property(lambda self: self.typo)))


def test_a_method_is_left_alone_beside_a_mask_or_if_it_is_a_stub():
    def stub(self):
        raise NotImplementedError

    assert start(with_method(Single, stub)).masks[0].all()
    broken = with_method(Fixed, lambda self: 1 / 0)
    assert (start(lambda: broken(LINE, [0.0], info={"action_mask": MASK})).masks[0] == MASK).all()


def test_a_short_key_that_is_something_else_stays_an_observation():
    other_size = Fixed(Dict(obs=LINE, mask=MultiBinary(2)), {"obs": [0.0], "mask": [0, 1]})
    beside_a_mask = Fixed(*WITH_MASK, info={"action_mask": [1, 1, 1]})
    space, seen = WITH_MASK
    categories = Fixed(Dict(obs=LINE, mask=MultiDiscrete([5] * 3)), seen)
    for made in other_size, beside_a_mask, categories, with_method(Fixed, [1] * 3)(space, seen):
        env = start(lambda: made)  # noqa: B023
        assert "mask" in env.obs[0] and env.masks[0].all()
    assert start(lambda: Fixed(LINE, [0.0], info={"mask": 0.0})).masks[0].all()


@pytest.mark.parametrize("first", [MASK, 0 * MASK, MASK / 2])
@pytest.mark.parametrize("other", [LINE, Box(0, 1, (3, 2))])
def test_the_setting_alone_decides_what_a_short_key_is(first, other):
    def make():
        seen = {"other": np.zeros(other.shape, np.float32), "mask": np.float32(first)}
        return Fixed(Dict(other=other, mask=Box(0, 1, (3,))), seen)

    (problem,) = examine(forge.Config(env=make))["problems"]
    assert "observation key 'mask'" in problem and "--mask-key" in problem
    assert "--no-mask-key" in problem
    legal, seen = start(make, mask_key=True), start(make, mask_key=False)
    assert "mask" not in legal.obs[0] and (legal.masks[0] == (first != 0)).all()
    assert (seen.obs[0]["mask"] == first).all() and seen.masks[0].all()


def test_a_short_key_in_a_later_info_needs_the_setting_too():
    def after_a_step(**settings):
        env = start(lambda: Fixed(LINE, [0.0]), **settings)
        env.envs[0].info = {"mask": MASK}
        step(env)
        return env.masks[0][0].tolist()

    assert (after_a_step(mask_key=True), after_a_step(mask_key=False)) == ([0, 1, 0], [1, 1, 1])
    with pytest.raises(EnvError, match=r"tick 1: info key 'mask'.*--mask-key.*--no-mask-key"):
        after_a_step()


def test_the_setting_keeps_a_short_key_out_of_the_space_beside_a_property():
    env = start(lambda: with_method(Fixed, property(lambda _: MASK))(*WITH_MASK), mask_key=True)
    assert list(env.obs[0]) == ["obs"] and (env.masks[0] == MASK).all()


def test_a_boolean_mask_for_switches_is_refused():
    with pytest.raises(EnvError, match=r"'action_mask' is boolean.*np\.where"):
        start(lambda: Fixed(LINE, [0.0], MultiBinary(3), {"action_mask": MASK == 1}))


@pytest.mark.parametrize(
    ("settings", "taken"),
    [({"mask_key": True}, {1}), ({"mask_key": False}, {0, 1, 2})],
)
@pytest.mark.parametrize("game", [WITH_MASK, (Dict(mask=MultiBinary(3)), {"mask": MASK})])
def test_a_loaded_agent_reads_the_short_key_as_its_run_did(native, game, settings, taken):
    smith = native(env=lambda: Fixed(*game), horizon=4, updates=1, **settings)
    smith.train()
    agent = forge.load(smith.run_dir, seed=0)
    assert {agent.act(game[1]) for _ in range(30)} == taken


def test_a_game_says_that_it_has_masks_or_never_ends_before_either_shows():
    assert start(with_method(Single, None)).has_masks and not start(Single).has_masks
    endless = with_method(Single, {"persistent": True}, "metadata")
    assert start(lambda: gymnasium.Wrapper(endless())).persistent and not start(Single).persistent


def test_text_is_left_out_with_a_note(caplog):
    space = Dict(word=Text(3), inner=Dict(name=Text(3), digit=Discrete(3)))
    env = start(lambda: Fixed(space, {"word": "x", "inner": {"name": "y", "digit": 2}}))
    assert {key: array.tolist() for key, array in env.obs[0].items()} == {"inner.digit": [2]}
    assert "'word' is text" in caplog.text and "'inner.name' is text" in caplog.text


@pytest.mark.parametrize("stack", [False, True])
def test_a_sequence_is_padded_after_its_items(stack):
    space = Sequence(Dict(kind=Discrete(2, start=1), place=LINE), stack=stack)
    items = ({"kind": 2, "place": [0.5]}, {"kind": 1, "place": [0.0]})
    if stack:
        items = {"kind": np.array([2, 1]), "place": np.float32([[0.5], [0]])}
    env = start(lambda: Fixed(space, items), max_items=3)
    assert env.obs[0]["obs"][0].tolist() == [[1, 0, 1, 0.5], [1, 1, 0, 0], [0, 0, 0, 0]]
    with pytest.raises(EnvError, match=r"key 'obs' has 2 items, and the limit is 1.*--max-items"):
        start(lambda: Fixed(space, items), max_items=1)


def test_a_sequence_may_be_empty_and_names_a_bad_item():
    space = Dict(near=Sequence(Discrete(2)))
    assert not start(lambda: Fixed(space, {"near": ()})).obs[0]["near"].any()
    with pytest.raises(EnvError, match=r"key 'near' has an item whose .* is 5, outside 0 to 1"):
        start(lambda: Fixed(space, {"near": (0, 5)}))


@pytest.mark.parametrize(
    ("space", "shown", "harm"),
    [
        (BYTE, np.array([0.5]), "loses its fractions.*float32"),
        (BYTE, np.array([300]), "does not fit in it"),
        (BYTE, [-1], "does not fit in it"),
        (Discrete(3), 1.5, "loses its fractions"),
    ],
)
def test_a_later_value_that_a_cast_would_change_is_refused(space, shown, harm):
    env = start(lambda: Fixed(space, np.zeros(space.shape)))
    env.envs[0].observation = shown
    with pytest.raises(EnvError, match=f"'agent' at tick 1: observation key 'obs' has .*{harm}"):
        step(env)


@pytest.mark.parametrize("value", [0.5, 300, -1])
def test_a_box_that_cannot_hold_its_first_value_is_read_as_floats(value, caplog):
    env = start(lambda: Fixed(Dict(a=BYTE, b=BYTE), {"a": [value], "b": [1]}))
    assert env.obs[0]["a"] == value and env.obs[0]["b"].dtype == np.uint8
    assert "'a' does not fit its Box's dtype" in caplog.text


@pytest.mark.parametrize(("shade", "stored"), [(99.5, 99), (0.5, 0.5)])
def test_a_picture_drops_its_fractions_unless_they_are_all_it_has(shade, stored):
    env = start(lambda: Fixed(Box(0, 255, (8, 8), np.uint8), np.full((8, 8), shade)))
    assert (env.obs[0]["obs"] == stored).all()


def test_whole_numbers_may_come_as_floats_and_a_saved_reading_may_drop_fractions():
    space = Box(0, 255, (1,), np.uint8)
    assert start(lambda: Fixed(space, np.array([7.0]))).obs[0]["obs"] == 7
    readings = {"floats": [], "drops_fractions": True}
    assert start(lambda: Fixed(space, np.array([7.5])), readings=readings).obs[0]["obs"] == 7


def test_a_resume_keeps_the_spaces_whatever_the_first_observation_holds(native):
    shown = {"a": [0.5], "b": [1]}

    def make():
        return Fixed(Dict(a=BYTE, b=BYTE), shown)

    with native(env=make, horizon=4) as first:
        first.run()
    assert origins(first.config).readings["floats"] == ["a"]
    shown["a"] = [1]
    assert native(env=make, resume=first.run_dir).run()["update"] == 2
    assert start(make).obs[0]["a"].dtype == np.uint8


def test_masks_that_a_game_has_gained_since_its_run_are_read(native):
    def make(masked=False):
        return (Unlucky if masked else Single)()

    with native(env=make, horizon=4) as first:
        first.run()
    resumed = native(env=make, env_kwargs={"masked": True}, resume=first.run_dir, horizon=40)
    assert resumed.run()["return"] == 0


def test_readings_stay_with_their_environment():
    config = EnvSource(forge.Config(env=Single)).config
    assert EnvSource(config.replace(env=Unlucky)).make(1).has_masks
    assert origins(EnvSource(config.replace(env=Tally)).config).readings is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_with_gradients_are_observations(dtype):
    shown = torch.ones(1, dtype=dtype, requires_grad=True) * 2
    assert start(lambda: Fixed(Dict(x=LINE), {"x": shown})).obs[0]["x"] == 2
    assert start(lambda: Fixed(LINE, [shown[0]])).obs[0]["obs"] == 2


def test_an_info_too_large_for_a_float_is_left_out():
    env = start(lambda: Fixed(LINE, [0.0], info={"huge": 10**400, "fine": torch.tensor(2)}))
    assert env._seatings[0].infos == {"agent": {"fine": 2}}
