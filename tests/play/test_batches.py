"""A loaded agent's batches, probabilities and values."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from forge import UsageError, load
from tests.fixtures.measure import RUNS
from tests.play.games import Everything, Items

CARTPOLE, NIM, PENDULUM = (RUNS[name][0] for name in ("es", "turn-based", "box-actions"))


def flat(action):
    return np.concatenate([action[key] for key in sorted(action)])


@pytest.mark.parametrize("stacked", [False, True])
def test_a_batch_acts_as_its_agents_do_alone(everything, stacked):
    agent, env = load(everything), Everything()
    alone, state = [agent.spawn(0), agent.spawn(1)], np.zeros((2, agent.state_size))
    seen, infos = env.reset(seed=3)
    while env.agents:
        rows, masks = list(seen.values()), [info["action_mask"] for info in infos.values()]
        given = rows, masks
        if stacked:
            given = concatenate(env.seen, rows, create_empty_array(env.seen, 2)), np.stack(masks)
        decided = agent.act_batch(*given, deterministic=True, state=state, index=[0, 1])
        actions, state = decided.actions, decided.state
        if stacked:
            assert actions in batch_space(env.actions, 2)
            actions = list(iterate(batch_space(env.actions, 2), actions))
        for row, (one, obs, mask) in enumerate(zip(alone, rows, masks, strict=True)):
            assert decided.values[row] == pytest.approx(one.value(obs), abs=1e-4)
            assert decided.probabilities[row] == pytest.approx(one.probabilities(obs, mask), 1e-4)
            assert flat(actions[row]) == pytest.approx(flat(one.act(obs, mask, True)), abs=1e-3)
        seen, *_, infos = env.step(dict(zip(env.agents, actions, strict=True)))


def test_actions_are_drawn_as_often_as_their_probabilities_say():
    agent, count = load(NIM, seed=0), 4000
    stacked = {"observation": np.full(count, 2), "action_mask": np.tile([1, 1, 0], (count, 1))}
    decided = agent.act_batch(stacked)
    chances = agent.probabilities({"observation": 2, "action_mask": [1, 1, 0]})
    assert chances[2] == 0 and chances.sum() == pytest.approx(1)
    assert np.bincount(decided.actions, minlength=3) / count == pytest.approx(chances, abs=0.03)


def test_it_plays_a_vector_environment_and_takes_tensors_and_nobody():
    agent, envs = load(PENDULUM, seed=0), gymnasium.make_vec("Pendulum-v1", 3)
    decided = agent.act_batch(torch.from_numpy(envs.reset(seed=0)[0]))
    assert decided.actions in envs.action_space
    assert (decided.probabilities.shape, decided.params.shape) == ((3, 0), (3, 2))
    assert load(CARTPOLE).act_batch([]).actions == []
    with pytest.raises(UsageError, match="no discrete choices"):
        agent.probabilities(np.zeros(3))


def test_a_q_learner_is_certain_and_sequences_may_differ_in_length(native):
    smith = native(env=Items, algorithm="iql", hidden=8, updates=1)
    smith.train()
    agent, lists = load(smith.run_dir), [(), ([1, 2], [3, 4])]
    for decided in agent.act_batch(lists), agent.act_batch(tuple(lists)):
        assert decided.probabilities.tolist() == np.eye(2)[decided.actions].tolist()
        assert decided.values == pytest.approx([agent.value(one) for one in lists], abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.zeros(4)], r"row 0 .* has shape \(\), not \(4,\)"),
        ([[np.zeros(4), np.full(4, np.nan)]], "row 1 .* NaN"),
        ([{"a": 1, "b": 2}], "A batch is a list"),
        ([np.zeros((2, 4)), [[1, 0]]], "2 observations and 1 masks"),
        ([np.zeros((2, 4)), np.array([1, 0])], "row 0 .* 1 entries, not 2"),
        ([np.zeros((2, 4)), [None, [0, 0]]], "row 1 .* no legal action"),
    ],
)
def test_a_wrong_batch_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        load(CARTPOLE).act_batch(*arguments)


def test_memory_and_places_are_never_assumed(everything):
    agent, seen = load(everything), [Everything().reset(seed=0)[0].popitem()[1]]
    with pytest.raises(UsageError, match=r"state must be .* \(1, 8\)"):
        agent.act_batch(seen, index=[0])
    for index in None, [2], [0.5], [0, 1]:
        with pytest.raises(UsageError, match="from 0 to 1"):
            agent.act_batch(seen, state=np.zeros((1, 8)), index=index)
