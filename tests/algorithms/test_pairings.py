"""Each algorithm works with the rest of Forge, or is refused by name."""

import json

import numpy as np
import pytest

from forge import Config, UsageError, train
from forge.algorithms import IQL, PPO
from forge.arena import tournament
from forge.config import algorithm_class
from forge.play.watched_match import WatchedMatch
from tests.algorithms.games import Balance, TwoStep
from tests.envs.toys import Counter
from tests.helpers import run, swords, weights
from tests.trinity.skills import Picture, TwoKinds


def test_names_are_taken_in_any_letter_case(tmp_path):
    class Mine(Config):
        algorithm = "DQN"
        epsilon = 0.5

    assert (Mine().algorithm, Config(algorithm="QMix").algorithm) == ("dqn", "qmix")
    assert [algorithm_class(name) for name in ("PPO", "ippo", "dqn")] == [PPO, PPO, IQL]
    flags = (
        "--algorithm IQL --env gym:CartPole-v1 --ray local --envs 1 --updates 1 --no-save-replay"
    )
    train.main([*flags.split(), "--run-dir", str(tmp_path)])
    saved = json.loads((tmp_path / "config.json").read_text())
    assert (saved["algorithm"], saved["save_replay"]) == ("iql", False)


@pytest.mark.parametrize(
    ("algorithm", "env", "critic", "size"),
    [
        ("mappo", Counter, "state", 1),
        ("mappo", TwoStep, "joint", 6),
        ("masac", Balance, "joint", 2),
    ],
)
def test_a_central_critic_takes_the_state_or_else_all_observations(
    native, algorithm, env, critic, size
):
    smith = native(algorithm=algorithm, env=env, horizon=4)
    smith.run()
    spec = smith.pantheon.player_models[0].spec
    assert (smith.pantheon.config.critic, spec.critic_size) == (critic, size)
    assert spec.indices == len(smith.realms.local[0].god.env.agents)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"algorithm": "dqn", "env": Balance}, "iql needs discrete actions"),
        ({"algorithm": "mmd", "env": Balance}, "mmd needs discrete actions"),
        ({"algorithm": "sac", "env": Picture}, "sac needs Box actions"),
        ({"algorithm": "sac", "env": Balance, "recurrent": True}, "sac .* recurrent"),
        ({"algorithm": "qmix", "env": TwoStep, "critic": "local"}, "qmix needs critic"),
        ({"algorithm": "mat", "env": TwoStep, "mapping": "agent"}, "mat .* split among 'a', 'b'"),
        ({"algorithm": "mat", "env": TwoStep, "recurrent": True}, "Transformer has no state_size"),
        ({"algorithm": "pqn", "env": Balance}, "pqn needs discrete actions"),
        ({"algorithm": "happo", "env": TwoStep, "sides": "agents"}, "happo .* --sides all"),
        ({"algorithm": "maddpg", "env": Balance, "topology": "sharded"}, "maddpg .*sharded"),
        ({"algorithm": "masac", "env": Balance, "topology": "sharded"}, "masac .*sharded"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused_by_name(native, settings, words):
    with pytest.raises(UsageError, match=words):
        native(**settings)


def test_groups_with_other_spaces_learn_apart_and_lone_agents_are_not_mixed(native):
    with pytest.raises(UsageError, match="each side here is a single agent"):
        native(algorithm="vdn", env=TwoKinds)
    smith = native(algorithm="iql", env=TwoKinds, envs=4, hidden=16, lr=0.02)
    run(smith, 6)
    assert smith.evaluate(ticks=10)["team_return"] == 2


def test_a_frozen_population_neither_explores_nor_fills_the_replay(native):
    frozen = {"mapping": "agent", "per_population": {"b": {"frozen": True}}}
    smith = native(algorithm="iql", env=TwoStep, **frozen)
    smith.run()
    (sword,) = swords(smith)
    rollout = sword._recorders[0].rollout
    opening = rollout["closed"] & (rollout.obs["obs"][: rollout.size] == 0)
    tried = [len(np.unique(rollout["choices"][opening & (rollout["player"] == i)])) for i in (0, 1)]
    assert tried == [2, 1] and list(sword.algorithm._replays) == [(0,)]


def test_a_q_learner_plays_greedily_in_tournaments_and_the_viewer(native):
    with native(algorithm="qmix", replay_size=1000) as smith:
        smith.run()
    result = tournament([str(smith.run_dir), "random"], ticks=20, worlds=2, ray="local")
    assert all(entrant["agent_steps"] > 0 for entrant in result["entrants"])
    with WatchedMatch([str(smith.run_dir)], Config()) as watched:
        watched.match.tick()
        acting, (_, odds), played = watched.match.env.acts.copy(), watched.match.inspect(), []
        watched.match.tick(
            steer=lambda actions: played.extend(a.copy() for a in actions[0].values())
        )
    assert acting.any() and np.array_equal(odds[acting], np.eye(5)[played[0][acting]])


@pytest.mark.parametrize(("algorithm", "warns"), [("vdn", False), ("ppo", True)])
def test_weights_pass_between_algorithms_with_a_warning_if_they_act_otherwise(
    native, caplog, algorithm, warns
):
    first = native(algorithm="iql", env=TwoStep, agent_index=True, seed=1)
    second = native(algorithm=algorithm, env=TwoStep, agent_index=True, init_from=first.run_dir)
    assert np.array_equal(weights(first)[:100], weights(second)[:100])
    assert ("into actions as iql did" in caplog.text) == warns


def test_a_learning_gods_replay_comes_along_to_the_native_topology(native):
    with native(algorithm="iql", env=Counter, topology="rapid", horizon=8) as smith:
        held = run(smith, 3)["replay_rows"]
    assert native(resume=smith.run_dir, topology="native").run()["replay_rows"] > held + 16


def test_whole_lives_are_refused_on_a_device(native):
    class Patient(PPO):
        whole_lives = True

    with pytest.raises(UsageError, match=r"Patient\.whole_lives"):
        native(algorithm=Patient, on_device=True)
