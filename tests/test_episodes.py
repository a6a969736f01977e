"""The figures that published benchmarks use: episodes, their team return and length, env steps."""

import json

import numpy as np
import pytest

from forge import Config, UsageError
from forge.evaluate import main
from forge.play import evaluation
from tests.envs.toys import Counter, Play, Relay
from tests.helpers import run


class Lottery(Counter):
    """Half of its episodes take 1 tick, and the others 21."""

    def reset(self, *, seed=None, options=None):
        answer = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 21])
        return answer


def evaluate(env, **budget):
    return evaluation.evaluate(evaluation.open_lineup("random", Config(env=env)), **budget)


@pytest.mark.parametrize(
    ("env", "team_return"), [(Relay, 33), (lambda: Play(["a b", "a! b", "b", "b|"]), 1 + 6)]
)
def test_an_episode_sums_all_its_lives_and_ends_with_the_last(native, env, team_return):
    smith = native(env=env, envs=3, realms=2, horizon=2, slots=2, max_life=2)
    first, second = smith.run(), smith.run()
    assert (first["env_steps"], first["team_return"], first["episode_length"]) == (6, None, None)
    assert second["env_steps"] == 12 and second["episode_length"] == 3
    assert second["team_return"] == team_return


def test_a_resume_goes_on_counting_in_the_middle_of_an_episode(native):
    with native(env="gym:Pendulum-v1", horizon=150, epochs=1) as smith:
        smith.run()
    metrics = native(resume=str(smith.run_dir)).run()
    assert (metrics["env_steps"], metrics["episode_length"]) == (600, 200)
    assert metrics["team_return"] == pytest.approx(metrics["return"])


def test_a_world_that_never_resets_has_steps_and_no_episodes(native):
    metrics = run(native(), 2)
    assert (metrics["env_steps"], metrics["team_return"]) == (2 * 2 * 8, None)
    with pytest.raises(UsageError, match="never resets"):
        evaluate("survival", episodes=1)


@pytest.mark.parametrize("worlds", [None, 100, 150])
def test_whole_episodes_do_not_favour_the_short_ones(worlds):
    result = evaluate(Lottery, episodes=101, worlds=worlds)
    assert (result["episodes"], result["deaths"], result["survivors"]) == (101, 101, 0)
    assert result["episode_length"] == pytest.approx(11, abs=2.5)
    means = result["team_return"], result["return"], result["env_steps"] / 101
    assert np.allclose(means, result["episode_length"])


def test_the_command_prints_episodes(capfd):
    flags = ["random", "--env", "tests.envs.toys:Relay", "--episodes", "3"]
    main([*flags, "--json"])
    result = json.loads(capfd.readouterr().out)
    assert [result[name] for name in ("episodes", "team_return", "episode_length")] == [3, 33, 3]
    main(flags)
    assert "episodes: 3, team return: 33, episode length: 3" in capfd.readouterr().out


def test_a_second_budget_and_an_endless_episode_are_refused(monkeypatch):
    with pytest.raises(UsageError, match="leave out ticks"):
        evaluate(Counter, episodes=1, ticks=5)
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 5)
    assert evaluate(Counter, episodes=40)["episodes"] == 40
    with pytest.raises(UsageError, match="has not ended in 5 ticks"):
        evaluate(lambda: Counter(99), episodes=1)
