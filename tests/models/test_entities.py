"""Lists of entities in the default policy and its filter."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

import forge
from forge import Spec
from forge.models import GeneralPolicy
from forge.models.model import Model
from forge.spaces import Padded

ROWS = Box(-np.inf, np.inf, (4, 2))


def model_of(space, actions=2, encodes=True):
    spec = Spec(space, Discrete(actions))
    torch.manual_seed(0)
    return Model(GeneralPolicy(spec, encode_entities=encodes), spec, True, encode_entities=encodes)


def value(model, observation):
    table = model.spec.observations.allocate(1)
    model.spec.observations.write(table, 0, observation)
    return model(model.tensors(table), torch.zeros(1, 0)).value.item()


def fitted(model, samples):
    model.set_moments(model.measure({"obs": samples}, np.arange(len(samples))))
    return model.standardised("obs", torch.from_numpy(samples)).numpy()


def test_a_sequences_order_and_its_room_do_not_matter():
    small, large = (model_of(Padded(Box(-9, 9, (2,)), False, rows)) for rows in (4, 9))
    items = [1, 2], [0, 0], [-3, 1]
    assert value(small, items) == pytest.approx(value(large, items[::-1]), abs=1e-6)
    assert len({value(small, items), value(small, items[::2]), value(small, ())}) == 3


@pytest.mark.parametrize("marks", ["mask", "entity_mask", "entities_present"])
def test_marked_rows_are_order_blind_unless_an_action_may_point_at_one(marks):
    space = Dict({"entities": ROWS, marks: Box(0, 1, (4,))})
    one = {"entities": [[1, 2], [3, 4], [0, 0], [0, 0]], marks: [1, 1, 0, 0]}
    other = {"entities": [[7, 7], [3, 4], [0, 0], [1, 2]], marks: [0, 1, 0, 1]}
    blind, pointing = model_of(space), model_of(space, actions=4)
    assert value(blind, one) == pytest.approx(value(blind, other), abs=1e-6)
    assert value(pointing, one) != pytest.approx(value(pointing, other), abs=1e-3)
    assert marks not in blind.filtered


def test_a_box_that_may_be_a_board_keeps_its_order_and_a_plain_policy_its_layers():
    board, model = np.arange(8).reshape(4, 2), model_of(Dict(a=ROWS, other=MultiBinary(4)))
    values = [value(model, {"a": rows, "other": [1] * 4}) for rows in (board, board[::-1])]
    assert values[0] != pytest.approx(values[1], abs=1e-3) and len(model.policy.entities) == 1
    names = GeneralPolicy(Spec(ROWS, Discrete(2)), 64, False).state_dict()
    assert {name.split(".")[0] for name in names} == {"actor", "critic", "log_std"}


def test_padding_stays_zero_and_an_entity_looks_the_same_in_any_row():
    rng = np.random.default_rng(0)
    samples = rng.normal([50, -0.02], [5, 0.01], (500, 4, 2)).astype(np.float32)
    samples[0] = samples[0, 0]
    padding = np.arange(4) > rng.integers(4, size=(500, 1))
    padding[0] = False
    samples[padding] = 0
    shown = fitted(model_of(ROWS), samples)
    assert not shown[padding].any() and (shown[0] == shown[0, 0]).all()
    assert np.sqrt((shown[~padding] ** 2).mean(0)) == pytest.approx([1, 1], abs=0.05)
    assert fitted(model_of(ROWS, encodes=False), samples)[padding].all()


def test_a_table_without_padding_is_standardised_as_any_box_for_good():
    samples = np.random.default_rng(0).normal(1000, 1, (500, 4, 2)).astype(np.float32)
    model = model_of(ROWS)
    assert (fitted(model, samples) == fitted(model_of(ROWS, encodes=False), samples)).all()
    assert model.measure({"obs": 0 * samples}, np.arange(9)).keys() == {"obs"}


class Threat(gymnasium.Env):
    """Say whether any of up to six items is above 100."""

    observation_space, action_space = Sequence(Box(0, 200, (1,))), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        items = self.np_random.uniform(0, 60, (self.np_random.integers(1, 7), 1))
        self.answer = self.np_random.integers(2)
        items[self.np_random.integers(len(items))] += 140 * self.answer
        return tuple(items.astype(np.float32)), {}

    def step(self, action):
        return (), float(action == self.answer), True, False, {}


def test_a_sequence_is_learned_saved_and_loaded(native):
    smith = native(env=Threat, envs=8, horizon=16, updates=12, lr=5e-3, hidden=16)
    assert smith.train()["return"] > 0.9
    agent = forge.load(smith.run_dir)
    lists = [[10], [20], [170]], [[170]], [[10], [20], [30]]
    assert [agent.act(items, deterministic=True) for items in lists] == [1, 1, 0]


def test_a_new_run_encodes_entities_as_its_initial_weights_did(native):
    class Table(Threat):
        observation_space = ROWS

        def reset(self, *, seed=None, options=None):
            self.answer = 0
            return np.ones((4, 2), np.float32), {}

    first = native(env=Table, horizon=2, updates=1, encode_entities=False)
    first.train()
    assert not native(env=Table, init_from=str(first.run_dir)).config.encode_entities
    assert native(env=Table).config.encode_entities
