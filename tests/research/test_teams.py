"""Policies that take a team's agents together."""

from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from forge import Env, Outputs, Policy, Sword, Team, TeamInputs, Trinity, UsageError, load
from forge.algorithms import PPO
from forge.arena import tournament
from forge.models import GeneralPolicy
from forge.training import own_code
from projekt.messages import Hats, Talking, TalkingTrinity
from tests.algorithms.games import Balance, TwoStep
from tests.helpers import Keeper, run, swords, weights

ONE_STEP = {"epochs": 1, "minibatches": 1, "hidden": 8}


class Crowd(Env):
    """Two teams of three, whose agents rest, die and are cut at random. Each sees its team."""

    def __init__(self, worlds=1, continuous=False):
        seen = spaces.Box(-np.inf, np.inf, (3,), np.float32)
        acts = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)
        teams = [Team(name, seen, acts, [f"{name}{i}" for i in range(3)]) for name in "ab"]
        super().__init__(teams, worlds)

    def reset(self, seed):
        self.seeds, self.tick = seed + np.arange(self.worlds), 0
        self._show()

    def step(self, actions):
        self.tick += 1
        self.reward[:] = actions[0]["action"].ravel() * self.acts + 0.5
        luck = self._show()
        self.terminated[:], self.truncated[:] = luck < 0.1, luck > 0.9
        self.final_obs[0]["obs"][:] = self.obs[0]["obs"] + [1, 0, 0]
        self.life += self.terminated | self.truncated

    def _show(self):
        draws = [np.random.default_rng([seed, self.tick]).random((6, 3)) for seed in self.seeds]
        seen, rest, luck = np.concatenate(draws).T
        team = 2 * self.seeds[self.world] % 16 + self.team
        self.obs[0]["obs"][:] = np.stack([seen, team, np.full(self.slots, self.tick)], 1)
        self.acts[:] = rest < 0.7
        return luck

    def get_state(self, world):
        return {
            "numbers": np.array([self.seeds[world], self.tick, *self.life[self.world == world]])
        }

    def set_state(self, world, state):
        self.seeds[world], self.tick, *self.life[self.world == world] = state["numbers"]
        self._show()


class Listening(Policy):
    """It checks that its teams are real ones, and any other company changes its outputs."""

    by_team = True

    def __init__(self, spec, state_size):
        super().__init__()
        self.state_size, self.speaker = state_size, nn.Linear(1 + state_size, 4)
        self.head = nn.Linear(8, spec.output_size + 1 + state_size)

    def forward(self, inputs):
        seen = inputs.obs["obs"]
        theirs, present = inputs.mates(seen)
        assert (theirs[..., 1:] == seen[:, None, 1:])[present].all()
        assert (theirs[..., 0] != seen[:, None, 0])[present].all() or not seen.any()
        own = self.speaker(torch.cat([seen[:, :1], inputs.state], 1))
        result = self.head(torch.cat([own, inputs.mates(own)[0].sum(1)], 1)).tanh()
        width = result.shape[1] - 1 - self.state_size
        return Outputs(result[:, :width], result[:, width], result[:, width + 1 :])


class Listeners(Trinity):
    def build_policy(self, config, spec):
        return Listening(spec, 2 * config.recurrent)


class Comparing(Sword):
    """Logs how far learning is from what was found in acting."""

    def act(self, turn):
        choice = super().act(turn)
        params = self._networks.forward(turn)[0]
        ACTED.update(zip(map(bytes, turn.obs["obs"]), params, strict=True))
        return choice

    def loss(self, batch, outputs):
        acted = np.array([ACTED[bytes(row)] for row in batch.obs["obs"].numpy()])
        self.log("gap", np.abs(outputs.params.detach().numpy() - acted).max())
        return super().loss(batch, outputs)


ACTED = {}
CROWD = {"env": Crowd, "mapping": "spaces", "filter_observations": False, "hidden": 8}
CROWD |= {"horizon": 6, "bptt": 4, "epochs": 1, "minibatches": 2, "max_restarts": 0}


def test_learned_messages_solve_what_independent_agents_cannot(native):
    settings = {"env": Hats, "envs": 128, "horizon": 1, "minibatches": 1, "lr": 0.02, "hidden": 16}
    smith = native(trinity=TalkingTrinity, **settings)
    run(smith, 20)
    assert smith.evaluate(ticks=10)["return"] > 0.9
    assert run(native(**settings), 20)["return"] < 0.35
    smith.close()
    with pytest.raises(UsageError, match="takes its team together"):
        load(smith.run_dir).act(0)


def test_a_gradient_reaches_the_teammate_and_no_other_row(native):
    model = native(env=Hats, trinity=TalkingTrinity).pantheon.player_models[0]
    hidden = []
    model.policy.body.register_forward_hook(lambda layer, given, result: hidden.append(result))
    outputs = model({"obs": torch.arange(4), "@team": torch.tensor([7, 3, 7, 3])}, torch.ones(4, 0))
    (gradient,) = torch.autograd.grad(outputs.value[0], hidden)
    assert gradient.any(1).tolist() == [True, False, True, False]


def test_mates_are_padded_with_zeros():
    inputs = TeamInputs({}, None, None, torch.tensor([1, 0, 1, 1]))
    values, present = inputs.mates(torch.tensor([10, 20, 30, 40]))
    assert values.tolist() == [[0, 30, 40], [0, 0, 0], [10, 0, 40], [10, 30, 0]]
    assert present.equal(values > 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"recurrent": True},
        {"recurrent": True, "algorithm": "lives", "batch_lives": 3},
        {"recurrent": True, "topology": "rapid", "realms": 2},
        {"asynchronous": True, "realms": 2, "algorithm": "lives", "batch_lives": 3},
        {"recurrent": True, "algorithm": "iql"},
        {"algorithm": "qmix"},
        {"algorithm": "sac", "env_kwargs": {"continuous": True}},
        {"league": True, "league_every": 1},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_learning_meets_the_teams_that_acted(native, settings):
    ACTED.clear()
    smith = native(trinity=Listeners(sword=Comparing), lr=0, **CROWD | settings)
    assert max(smith.run()["gap"] for _ in range(3)) < 1e-5


def test_next_observations_come_in_teams_too(native):
    class Ahead(PPO):
        def loss(self, batch, outputs):
            self.models[0](batch.next_obs, batch.next_state)
            return super().loss(batch, outputs)

    run(native(trinity=Listeners, algorithm=Ahead, **CROWD | ONE_STEP), 2)


@pytest.mark.parametrize(
    "settings", [{"algorithm": "lives", "batch_lives": 3}, {"algorithm": "iql"}]
)
def test_it_resumes_exactly(native, settings):
    settings = CROWD | settings | {"trinity": Listeners, "recurrent": True}
    whole, first = native(**settings), native(**settings)
    run(whole, 2), run(first, 1)
    first.close()
    second = native(resume=first.run_dir)
    second.run()
    np.testing.assert_array_equal(weights(second), weights(whole))


def test_mates_that_are_carried_along_are_not_learned_from_twice(native):
    smith = native(trinity=Listeners(sword=Keeper), algorithm="lives", batch_lives=2, **CROWD)
    run(smith, 6)
    rows = [bytes(row) for batch, _ in swords(smith)[0].batches for row in batch.obs["obs"].numpy()]
    assert len(rows) == len(set(rows)) > 20


def test_it_enters_a_tournament(native):
    with native(trinity=Listeners, **CROWD) as smith:
        smith.run()
    result = tournament([smith.run_dir, "random"], ticks=5, worlds=2, ray="local")
    assert all(entrant["agent_steps"] for entrant in result["entrants"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"env": TwoStep, "topology": "sharded"}, "Talking .* topology=sharded"),
        ({"env": Balance, "algorithm": "es"}, "Talking .* algorithm=es"),
        ({"on_device": True}, r"Talking\.by_team"),
    ],
)
def test_what_would_split_a_team_is_refused_by_name(native, settings, words):
    with pytest.raises(UsageError, match=words):
        native(trinity=TalkingTrinity, **settings)


def test_a_population_without_teammates_gets_a_warning(native, caplog):
    native(env=Hats, trinity=TalkingTrinity, mapping="agent")
    assert "plays no two agents of one side" in caplog.text


class Attending(Policy):
    """Attention across whatever rows it is given."""

    def __init__(self, spec):
        super().__init__()
        self.spec, self.attention = spec, nn.MultiheadAttention(spec.input_size, 1)
        self.head = nn.Linear(spec.input_size, spec.output_size + 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, inputs):
        seen = self.spec.flatten(inputs.obs)
        result = self.head(self.attention(seen, seen, seen)[0])
        return Outputs(result[:, :-1], result[:, -1])


@pytest.mark.parametrize(
    ("policy", "advice"),
    [
        (Attending, "Set by_team = True"),
        (type("Careless", (Attending,), {"by_team": True}), "Combine only rows"),
    ],
)
def test_a_policy_that_mixes_unrelated_rows_is_refused(native, policy, advice):
    with pytest.raises(UsageError, match=advice):
        native(env=Hats, per_population={0: {"policy": policy}})


class Local(Talking):
    by_team = False

    def forward(self, inputs):
        own = self.body(self.spec.flatten(inputs.obs))
        return Outputs(self.actor(own), self.critic(own))


def test_a_policy_without_the_centralised_critic_is_refused_but_resumes(native, caplog):
    settings = {"env": Hats, "policy": Local, "algorithm": "mappo"}
    with pytest.raises(UsageError, match=r"Local does not feed inputs\.critic.*--critic local"):
        native(**settings)
    assert native(**settings, critic="local").run()["update"] == 1
    with mock.patch.object(own_code, "ignores_critic", return_value=False):
        earlier = native(**settings, updates=1)
    earlier.train()
    earlier.close()
    assert native(resume=earlier.run_dir, updates=2).run()["update"] == 2
    assert "mappo has no centralised critic" in caplog.text


def test_a_subclass_that_feeds_the_critic_is_not_refused(native):
    class Own(GeneralPolicy):
        def forward(self, inputs):
            return super().forward(inputs)

    assert native(env=Hats, policy=Own, algorithm="mappo").run()["update"] == 1


def test_a_counter_and_noise_in_forward_are_not_taken_for_mixing(native):
    class Cooling(GeneralPolicy):
        calls = 0

        def forward(self, inputs):
            self.calls += 1
            outputs = super().forward(inputs)
            outputs.params = outputs.params / self.calls + np.random.normal()
            return outputs

    assert native(env=Hats, horizon=2, per_population={0: {"policy": Cooling}}).run()["update"] == 1
