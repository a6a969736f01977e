"""The books that a replay keeps for each kind of life, its memory, and its place in checkpoints."""

import logging

import numpy as np
import pytest

from forge import Config, UsageError, train
from forge.algorithms import IQL, VDN
from forge.experience.replay_buffer import row_bytes
from forge.experience.returns import NOTHING
from tests.envs.toys import Counter, Play, Relay
from tests.helpers import kept, run, swords

PLAIN = {"envs": 1, "lr": 0, "gamma": 0.5, "gae_lambda": 0, "minibatches": 1}


class Known:
    """Every Q is 100 x the observation."""

    def target_values(self, joint, population, head):
        q = 100 * joint.batch(population).obs["obs"][:, 0]
        return q, q


class KnownIQL(Known, IQL):
    pass


class KnownVDN(Known, VDN):
    pass


def replayed(smith):
    """The whole replay's (observation, reward, next observation or None, target)."""
    algorithm = swords(smith)[0].algorithm
    rollout = algorithm._replays[0,].sample(1e9, algorithm.generator)[0]
    algorithm.set_targets(algorithm.joint_of({0: rollout}))
    seen, after = rollout.obs["obs"][:, 0].tolist(), rollout["following"]
    target = rollout["value"] + rollout["advantage"]
    rows = [
        (seen[i], rollout["reward"][i], None if after[i] == NOTHING else seen[after[i]], target[i])
        for i in np.flatnonzero(rollout["closed"])
    ]
    return sorted(rows, key=lambda row: (row[0], row[3]))


def scripted(native, lines, horizon, algorithm=KnownIQL, **settings):
    script = lines + [lines[-1]] * 9
    settings = PLAIN | {"slots": 4, "horizon": horizon} | settings
    smith = native(algorithm=algorithm, env=lambda: Play(script), **settings)
    run(smith, (len(lines) - 1) // horizon)
    return replayed(smith)


@pytest.mark.parametrize("horizon", [1, 2, 4])
@pytest.mark.parametrize(
    ("script", "rows"),
    [
        ("a, a b!, a! z?, z?, z?", [(0, 1, 1, 51), (1, 2, None, 2)]),
        ("a z?, a! z?, z?, a z?, a! z?", [(0, 1, None, 1), (3, 4, None, 4)]),
        ("a, a?, a?, a, a!", [(0, 6, 3, 156), (3, 4, None, 4)]),
        ("a z?, a| z?, z?, z?, z?", [(0, 1, 1, 51)]),
    ],
    ids=["dead at birth", "an id returns", "sitting out", "truncated"],
)
def test_each_transition_is_stored_once_wherever_rollouts_end(native, horizon, script, rows):
    assert scripted(native, script.split(", "), horizon) == rows


@pytest.mark.parametrize("terminates", [False, True])
def test_no_transition_leads_into_the_next_episode(native, terminates):
    smith = native(algorithm=KnownIQL, env=lambda: Counter(2, terminates), horizon=3, **PLAIN)
    smith.run()
    last = (1, 1, None, 1) if terminates else (1, 1, 2, 101)
    assert replayed(smith) == [(0, 1, 1, 51), (0, 1, 1, 51), last]


def test_turns_collect_each_reward_once(native):
    smith = native(algorithm=KnownIQL, env=Relay, horizon=1, **PLAIN)
    run(smith, 3)
    assert [row[:2] for row in replayed(smith)] == [(0, 11), (2, 1), (101, 11)]


@pytest.mark.parametrize(("correct", "first"), [(True, 1 + (2 + 3 / 2) / 2), (False, 2.75)])
def test_traces_run_along_a_life(native, correct, first):
    rows = scripted(native, ["a", "a", "a", "a!"], 3, gae_lambda=1, correct_traces=correct)
    assert [row[3] for row in rows] == [first, 3.5, 3]


@pytest.mark.parametrize(
    ("script", "fading", "targets"),
    [
        # Both are paid at tick 1, and only the survivor's Q follows.
        ("a_0 a_1, a_0! a_1, a_1!", 0, [2 + 50, 2 + 50, 2]),
        ("a_0 a_1, a_0! a_1, a_1!", 1, [2 + 1, 2 + 1, 2]),
        # A truncated agent lends its last Q, and the newborn neither its Q nor its rewards.
        ("a_0 a_1, a_0| a_1, a_1!", 1, [2 + 100, 2 + 100, 2]),
        ("a_0, a_0 a_1, a_0! a_1!", 1, [1 + 50, 4, 4]),
        ("a_0 b_0, a_0! b_0, b_0!", 0, [1, 1 + 50, 2]),
    ],
)
def test_a_teams_target_mixes_those_that_live_on(native, script, fading, targets):
    rows = scripted(native, script.split(", "), 2, KnownVDN, gae_lambda=fading)
    assert [row[3] for row in rows] == targets


@pytest.mark.parametrize(("size", "oldest"), [(23, 40), (1, 52)])
def test_the_ring_keeps_the_newest_rollouts_that_fit_and_at_least_one(native, size, oldest):
    settings = {"horizon": 4, "replay_size": size, "recurrent": True}
    smith = native(algorithm=KnownIQL, env=lambda: Counter(999), **PLAIN | settings)
    run(smith, 14)
    assert [row[:3] for row in replayed(smith)] == [(t, 1, t + 1) for t in range(oldest, 56)]
    (sword,) = swords(smith)
    arrays = [
        array
        for table in sword.algorithm._replays[0,].buffers[0]._tables
        for array in table.values()
    ]
    held = sum(array.nbytes for array in arrays)
    assert held == pytest.approx(max(size, 5) * row_bytes(sword.models[0]), rel=0.03)


def test_an_update_learns_from_a_sample_in_proportion_to_its_rollout(native):
    smith = native(algorithm="iql", env=lambda: Counter(999), horizon=4, replay_ratio=5)
    run(smith, 20)
    rollout, rows = kept(smith)
    ticks = rollout["tick"][rows]
    assert len(ticks) == 8 * 4 and ticks.min() < 20 and ticks.max() > 60


def test_a_replay_that_cannot_fit_is_refused_with_its_size(native):
    with pytest.raises(UsageError, match=r"1,000,000,000,000 rows .* GB .* Lower replay_size"):
        native(algorithm="dqn", env=Counter, replay_size=1e12)


def test_a_checkpoint_without_the_replay_is_smaller_and_says_what_that_costs(native, caplog):
    caplog.set_level(logging.INFO)
    sizes, rows = [], []
    for save in True, False:
        smith = native(algorithm="dqn", env="gym:CartPole-v1", horizon=64, save_replay=save)
        held = run(smith, 2)["replay_rows"]
        smith.close()
        sizes.append((smith.run_dir / "checkpoints/00000002/realms.safetensors").stat().st_size)
        assert ("inexactly" in caplog.text, "--no-save-replay" in caplog.text) == (False, True)
        rows.append(native(resume=str(smith.run_dir)).run()["replay_rows"] / held)
    assert rows == pytest.approx([1.5, 0.5], abs=0.05) and sizes[0] > sizes[1] + 256 * 60
    assert "inexactly (the replay buffer was not saved, and starts empty)" in caplog.text


@pytest.mark.parametrize(
    ("change", "rows"),
    [({"replay_size": 20}, 20), ({"algorithm": "vdn"}, 10), ({"envs": 4, "realms": 2}, 40)],
)
def test_a_resume_with_changes_keeps_what_still_fits(native, change, rows):
    smith = native(algorithm="iql", env=lambda: Counter(99), horizon=4, agent_index=True)
    run(smith, 3), smith.close()
    resumed = native(
        resume=str(smith.run_dir), env=smith.config.env, **{"algorithm": "iql"} | change
    )
    assert resumed.run()["replay_rows"] == rows


@pytest.mark.parametrize("topology", ["native", "rapid"])
@pytest.mark.parametrize("change", [{"env_kwargs": {"length": 4}}, {"team_reward": 0.5}, {}])
def test_a_resume_in_another_world_drops_the_replay(native, caplog, topology, change):
    with native(algorithm="iql", env=Counter, horizon=6, topology=topology, **PLAIN) as smith:
        held = run(smith, 4)["replay_rows"]
    rows = native(resume=smith.run_dir, **change).run()["replay_rows"]
    assert rows < held / 2 if change else rows > held
    assert ("The replay is dropped" in caplog.text) == bool(change)


def test_its_settings_name_their_limits_and_their_algorithms():
    with pytest.raises(UsageError, match="replay_ratio must be a number above 0, up to 10,000"):
        Config(algorithm="iql", replay_ratio=1e308)
    owners = "replay_size is a setting of iql, dqn, vdn, qmix, maddpg, sac, masac, and .* ppo"
    with pytest.raises(UsageError, match=owners):
        Config(replay_size=10)
    with pytest.raises(UsageError, match=owners):
        train.main(["--replay-size", "10"])
