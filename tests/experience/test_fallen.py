"""A side's rewards reach the last actions of its dead."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from forge import Env, Outputs, Sword, Team, Trinity
from tests.algorithms.games import (
    FROZEN,
    QUICK,
    Sacrifice,
    Vigil,
)
from tests.helpers import run, swords, transitions


class Sure(torch.nn.Module):
    """Every value is 100."""

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(2))

    def forward(self, inputs):
        return Outputs(
            self.logits.expand(len(inputs.state), 2), torch.full([len(inputs.state)], 100.0)
        )


def first_rewards(native, horizon, updates, game, **settings):
    """The rewards of the rows in which `a` died, over some updates."""
    policy = {"all": {"policy": lambda spec: Sure()}}
    settings = {"env": Vigil, "env_kwargs": game, "per_population": policy} | FROZEN | settings
    smith = native(horizon=horizon, **settings)
    rows = []
    for _ in range(updates):
        smith.run()
        rows += [reward for seen, reward in transitions(smith, "reward") if seen == 0]
    return rows


@pytest.mark.parametrize(
    ("game", "share", "earned"),
    [
        ({"pays": "side"}, 0, 4 + 2 + 1),
        ({"pays": "a"}, 0, 4 + 2 + 1),
        ({"pays": "b"}, 0, 0),
        ({"pays": "b"}, 1, (4 + 2 + 1) / 2),
        ({"pays": "b"}, 0.5, (4 + 2 + 1) / 4),
        ({"pays": "b", "cut": True}, 1, (4 + 2 + 1) / 2 + 100 / 16),
        ({"pays": "side", "reborn": True}, 0, 4 + 2 + 1),
        ({"pays": "a", "reborn": True}, 0, 4),
    ],
)
def test_the_last_action_earns_the_discounted_rest_of_the_episode(native, game, share, earned):
    assert first_rewards(native, 4, 2, game, team_reward=share) == [earned] * 2


def test_where_all_are_paid_alike_a_living_mates_value_ends_the_rollout(native):
    assert first_rewards(native, 2, 2, {"pays": "b"}, team_reward=1) == [4 / 2 + 100 / 4]


@pytest.mark.parametrize("horizon", [1, 2, 3])
@pytest.mark.parametrize("settings", [{}, {"topology": "sharded"}])
def test_where_they_are_not_the_row_waits_and_is_learned_from_once(native, horizon, settings):
    rows = first_rewards(native, horizon, 12 // horizon, {"pays": "b"}, team_reward=0.5, **settings)
    assert rows == [7 / 4] * 3


def test_one_that_dies_as_time_runs_out_shares_its_sides_future_too(native):
    class Brink(Vigil):
        def step(self, actions):
            self.tick = 3
            super().step(actions)
            self.terminated[0], self.truncated[0] = True, False

    settings = {"env": Brink, "team_reward": 1}
    assert first_rewards(native, 1, 2, {"pays": "b", "cut": True}, **settings) == [4 + 100 / 2] * 2


class Apart(Vigil):
    """`b` rests while `a` acts."""

    def show(self):
        super().show()
        self.acts[1] = self.tick > 0


class Returning(Vigil):
    """`a` is alone on its side."""

    def __init__(self, **game):
        super().__init__(**game)
        self.declare_sides({"us": ["a"], "them": ["b", "c"]})


@pytest.mark.parametrize("horizon", [1, 3, 4])
@pytest.mark.parametrize(
    ("env", "game", "earned"),
    [
        (Vigil, {"pays": "b"}, 0),  # the target has its mate's Q instead
        (Apart, {"pays": "b"}, (4 + 2 + 1) / 2),
        (Returning, {"pays": "side", "reborn": True}, 4 + 2 + 1),
    ],
)
def test_a_mixer_pays_the_dead_whom_no_survivor_acted_with(native, horizon, env, game, earned):
    rows = first_rewards(native, horizon, 12 // horizon, game, env=env, algorithm="pqn")
    assert rows == [earned] * 3


@pytest.mark.parametrize("horizon", [1, 2, 3])
@pytest.mark.parametrize("name", ["happo", "maddpg"])
def test_a_joint_tick_waits_as_a_whole_for_its_dead(native, name, horizon):
    ticks = []

    class Spy(Sword):
        def loss(self, batch, outputs):
            tick, seen = batch.joint.tick(0), batch.obs["obs"][:, 0]
            ticks.extend(sorted(seen[tick == one].tolist()) for one in tick.unique())
            return super().loss(batch, outputs)

    settings = {"env_kwargs": {"pays": "b"}, "trinity": Trinity(sword=Spy), "team_reward": 0.5}
    settings |= {"algorithm": name, "horizon": horizon, "epochs": 1, "mapping": "spaces"}
    run(native(env=Vigil, **settings | FROZEN), 12 // horizon)
    deaths = [seen for seen in ticks if 0 in seen or 10 in seen]
    assert deaths and all(seen == [0, 10, 20][: 2 + (name == "maddpg")] for seen in deaths)
    if name == "happo":  # no row is lost, or learned from twice
        assert sorted(np.concatenate(ticks)) == sorted([0, *range(10, 14), *range(20, 24)] * 3)


def test_a_held_row_keeps_its_next_value(native):
    policy = {"all": {"policy": lambda spec: Sure()}}
    settings = {"env_kwargs": {"pays": "b"}, "team_reward": 0.5, "per_population": policy}
    settings |= {"mapping": "spaces", "critic": "local"}
    smith = native(env=Vigil, algorithm="happo", horizon=2, **settings | FROZEN)
    run(smith, 2)
    assert (10, 100 / 2 - 100) in transitions(smith, "advantage")


def test_a_waiting_row_is_resumed(native):
    settings = {"env": Vigil, "env_kwargs": {"pays": "b"}, "team_reward": 0.5, "horizon": 1}
    whole = native(**settings | FROZEN)
    run(whole, 4)
    with native(**settings | FROZEN) as first:
        run(first, 2)
    resumed = native(resume=first.run_dir, env=Vigil)
    run(resumed, 2)
    assert (0, 7 / 4) in transitions(resumed, "reward")
    assert transitions(resumed, "reward") == transitions(whole, "reward")


def test_no_network_runs_for_the_dead(native):
    smith = native(env=Vigil, env_kwargs={"pays": "side"}, horizon=4, **FROZEN)
    seen = []
    policy = swords(smith)[0].models[0].policy
    policy.register_forward_pre_hook(
        lambda _, given: None if torch.is_grad_enabled() else seen.append(len(given[0].state))
    )
    smith.run()
    assert seen == [3, 2, 2, 2]


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "mappo", "team_reward": 1},
        {"algorithm": "ppo", "team_reward": 1, "horizon": 1},
        {"algorithm": "lives", "team_reward": 1},
        {"algorithm": "iql", "team_reward": 1, "agent_index": True, "epsilon": 1},
        {"algorithm": "qmix", "mapping": "agent", "epsilon": 1},
        {"algorithm": "pqn", "epsilon": 1},
        {"algorithm": "happo"},
        {"algorithm": "mat"},
        {"algorithm": "maddpg", "team_reward": 1},
    ],
    ids=lambda settings: settings["algorithm"],
)
def test_one_dies_so_that_its_side_wins_later(native, settings):
    """With a horizon of 1 the win is always in a later rollout than the death."""
    patient = {"epochs": 1, "minibatches": 1, "entropy": 0.3}
    smith = native(env=Sacrifice, **QUICK | settings | patient)
    run(smith, 90 if "horizon" in settings else 30)
    assert smith.evaluate(episodes=4, deterministic=True)["team_return"] == 4


class Pair(Env):
    """Two teams that are made one side after the constructor, and earn 1 in their one tick."""

    def __init__(self, worlds=1):
        teams = [Team(name, Discrete(1), Discrete(2), [name]) for name in "ab"]
        super().__init__(teams, worlds)
        self.declare_sides("all")

    def reset(self, seed):
        pass

    def step(self, actions):
        self.side_reward[:], self.terminated[:] = 1, True
        self.life += 1


def test_a_side_that_its_world_declares_late_is_paid_once(native):
    assert native(env=Pair, horizon=4).evaluate(episodes=4)["team_return"] == 1


@pytest.mark.parametrize(
    ("settings", "are_zero"),
    [({"algorithm": "happo"}, True), ({"mapping": "agent"}, True), ({}, False)],
)
def test_critics_that_stand_in_for_each_other_start_alike(native, settings, are_zero):
    smith = native(env=Sacrifice, horizon=3, **settings | FROZEN)
    smith.run()
    assert all(value == 0 for _, value in transitions(smith, "value")) == are_zero
