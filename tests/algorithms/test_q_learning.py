import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from forge import Config, Spec, load
from forge.algorithms import IQL, QMIX
from forge.algorithms.q_learning import best_logits, q_values
from forge.algorithms.qmix import Mixer
from tests.algorithms.games import Ladder, Sacrifice, TwoStep
from tests.envs.toys import LINE, Counter
from tests.helpers import run
from tests.trinity.skills import Cue, OneShot

EXPLORING = {"epsilon": 1, "envs": 16, "horizon": 6, "hidden": 16, "minibatches": 4, "lr": 0.02}


def test_q_values_match_the_closed_form_though_the_play_is_random(native):
    smith = native(
        algorithm="iql", env=Ladder, gamma=0.5, anneal_steps=5000, **EXPLORING | {"hidden": 48}
    )
    run(smith, 50)
    model = smith.pantheon.player_models[0]
    outputs = model({"obs": torch.arange(3).repeat(2)}, torch.empty(6, 0))
    mask, choices = torch.tensor([[True, True, False]] * 6), torch.arange(6)[:, None] // 3
    leave, climb = q_values(model, outputs, mask, choices).view(2, 3).tolist()
    assert leave == pytest.approx([1.5] * 3, abs=0.05)
    assert climb == pytest.approx([1, 2, 4], abs=0.05)
    smith.close()
    agent = load(smith.run_dir)
    assert [agent.act(rung, mask=[1, 1, 0]) for rung in range(3)] == [0, 1, 1]
    assert [agent.value(rung) for rung in range(3)] == pytest.approx([1.5, 2, 4], abs=0.05)


@pytest.mark.parametrize(("algorithm", "found"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game(native, algorithm, found):
    smith = native(algorithm=algorithm, env=TwoStep, **EXPLORING | {"lr": 0.01})
    run(smith, 60)
    assert smith.evaluate(ticks=4)["team_return"] == found


def test_the_best_legal_logit_settles_at_zero_under_a_mixer(native):
    class Masked(TwoStep):
        PAYS = np.array([np.zeros((2, 2)), np.full((2, 2), 7), [[6, 7], [7, 8]]])

        def step(self, actions):
            super().step(actions)
            self.masks[0][:, 0] = self.obs[0]["obs"] != 1

    class Watched(QMIX):
        def loss(self, batch, outputs):
            self.log("best", best_logits(self.models[0], outputs, batch.mask).abs().mean(), 0)
            return super().loss(batch, outputs)

    smith = native(algorithm=Watched, env=Masked, anneal_steps=11_520, **EXPLORING | {"lr": 0.01})
    assert run(smith, 60)["best"] < 0.1
    assert smith.evaluate(ticks=4)["team_return"] == 8


@pytest.mark.parametrize(("algorithm", "found"), [("iql", 1), ("vdn", 4), ("qmix", 4)])
def test_an_agent_that_dies_first_answers_for_its_teams_future(native, algorithm, found):
    smith = native(algorithm=algorithm, env=Sacrifice, agent_index=True, **EXPLORING)
    run(smith, 20)
    assert smith.evaluate(ticks=3)["team_return"] == found


def test_the_mixer_never_falls_when_an_agents_q_rises():
    torch.manual_seed(0)
    q = (5 * torch.randn(500, 3)).requires_grad_()
    Mixer(4, 3, 16)(q, 5 * torch.randn(500, 4)).sum().backward()
    assert q.grad.min() >= 0 and q.grad.std() > 0.1


@pytest.mark.parametrize("algorithm", ["dqn", "qmix", "sac"])
@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, 1 / (1 - 0.9 * 0.8))])
def test_a_time_limit_bootstraps_and_a_death_does_not(native, algorithm, terminates, value):
    class Blind(Counter):
        action_space = spaces.Box(-1, 1, (1,)) if algorithm == "sac" else spaces.Discrete(2)
        state = None

        def step(self, action):
            return np.zeros(1, np.float32), *super().step(action)[1:]

    settings = {"gamma": 0.9, "gae_lambda": 0, "entropy": 0, "target_rate": 1, "replay_ratio": 4}
    settings |= {"horizon": 5, "minibatches": 2, "hidden": 16, "lr": 0.03, "anneal_steps": 1500}
    smith = native(algorithm=algorithm, env=lambda: Blind(5, terminates), **settings)
    assert run(smith, 120)["q"] == pytest.approx(value, abs=0.4)


def test_a_recurrent_team_remembers_a_cue(native):
    settings = {"recurrent": True, "env_kwargs": {"length": 3, "answer_at": 2}, "bptt": 6}
    smith = native(algorithm="vdn", env=Cue, **EXPLORING | settings | {"envs": 4})
    run(smith, 25)
    assert smith.evaluate(ticks=30)["return"] == 1


def test_each_branch_of_an_action_is_learned(native):
    class Two(OneShot):
        observation_space, action_space = spaces.Discrete(2), spaces.MultiDiscrete([2, 3])

        def draw(self):
            return self.np_random.integers(2)

        def pay(self, action):
            return np.sum(action == [self.shown, 2 - self.shown])

    smith = native(algorithm="iql", env=Two, **EXPLORING)
    run(smith, 12)
    assert smith.evaluate(ticks=10)["return"] == 2


@pytest.mark.parametrize(("softness", "shares"), [(0, [0, 1]), (0.1 / np.log(3), [0.25, 0.75])])
def test_exploration_is_spread_over_legal_choices_and_ends_with_training(softness, shares):
    algorithm = IQL(Config(algorithm="iql", epsilon=0.2, explore_steps=100, softness=softness))
    spec, noise = Spec(LINE, spaces.Discrete(3)), np.float32(np.arange(1000)[:, None] / 1000)
    params, mask = (
        np.tile(np.float32([0, 1, 9]), (1000, 1)),
        np.tile([True, True, False], (1000, 1)),
    )

    def chosen(noise):
        return np.bincount(algorithm.choose(spec, params, mask, noise)[0][:, 0]) / 1000

    assert chosen(noise) == pytest.approx(shares, abs=0.003)
    assert algorithm.probabilities(spec, params, mask)[0] == pytest.approx([*shares, 0])
    algorithm.training, algorithm.agent_steps = True, 50
    assert chosen(noise) == pytest.approx(0.3 + 0.4 * np.array(shares), abs=0.003)
    assert chosen(None).tolist() == [0, 1]


class Vault(gymnasium.Env):
    """Take 0.7 now, or a key to a vault worth 1. Only the next mask shows who has the key."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.is_inside = False
        return 0, {"action_mask": np.int8([1, 1])}

    def step(self, action):
        if self.is_inside:
            return 1, float(action), True, False, {"action_mask": np.int8([1, 1])}
        self.is_inside = True
        return 1, 0.7 * (1 - action), False, False, {"action_mask": np.int8([1, action])}


@pytest.mark.parametrize("algorithm", ["iql", "vdn"])
def test_the_best_q_follows_the_next_mask(native, algorithm):
    smith = native(algorithm=algorithm, env=Vault, **EXPLORING)
    run(smith, 30)
    assert smith.evaluate(episodes=8)["return"] == 1


class Tollgate(gymnasium.Env):
    """Two rooms in turn, cut after one step. Only in the first is the action legal that pays 1."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(2))
        return self.room, {"action_mask": np.int8([1, self.room == 0])}

    def step(self, action):
        return 1 - self.room, float(action), False, True, {}


def test_an_illegal_action_stays_out_of_the_value_after_a_truncation(native):
    with native(algorithm="iql", env=Tollgate, gamma=0.5, anneal_steps=4000, **EXPLORING) as smith:
        run(smith, 50)
    values = [load(smith.run_dir).value(room) for room in range(2)]
    assert values == pytest.approx([4 / 3, 2 / 3], abs=0.05)
