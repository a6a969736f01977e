"""The check command."""

import json
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from forge import Config
from forge.check import main
from forge.envs.conformance import examine
from tests.envs.toys import LINE, Counter, Fixed, Play, Tally, Walk


def check(env, **kwargs):
    return examine(Config(env=env, env_kwargs=kwargs), ticks=20)


@pytest.mark.parametrize("env", ["gym:CartPole-v1", "pettingzoo:classic/tictactoe_v3", Walk, Tally])
def test_a_sound_environment_passes(env):
    result = check(env)
    assert (result["ok"], result["problems"], result["warnings"]) == (True, [], [])
    assert (result["ticks"], len(result["groups"])) == (20, 1)
    assert result["agent_steps_per_s"] > 0


def test_each_violation_is_reported_once_with_its_agent_and_key():
    def spoil(tick, observations, rewards, *_):
        if tick >= 2:
            observations["a"], observations["b"] = np.zeros(3), np.float32([np.nan])
        if tick >= 4:
            rewards["c"] = np.inf

    assert check(lambda: Play(["a b c"] * 21, ["a", "b", "c"], spoil))["problems"] == [
        "Agent 'a' at tick 2: observation key 'obs' has shape (3,), not (1,).",
        "Agent 'b' at tick 2: observation key 'obs' is NaN or infinite.",
        "Agent 'c' at tick 4: key 'reward' is NaN or infinite.",
    ]


def test_bounds_and_lossy_casts_are_problems_and_a_harmless_cast_is_a_warning():
    space = Dict(far=Box(0, 1, (1,)), whole=Box(0, 9, (1,), np.uint8), wide=LINE)
    shown = {"far": np.float32([2]), "whole": np.float32([0.5]), "wide": np.zeros(1)}
    result = check(lambda: Fixed(space, shown))
    far, whole = result["problems"]
    assert "'far' holds 2, outside its bounds 0 to 1" in far and "loses its fractions" in whole
    assert result["warnings"] == [
        "Agent 'agent' at tick 0: observation key 'wide' has dtype float64, not float32."
    ]


def test_an_ignored_seed_is_a_warning_and_a_partial_state_is_a_problem():
    unseeded, forgetful = check(Walk, seeded=False), check(Walk, forgetful=True)
    assert unseeded["ok"] and "the same seed" in unseeded["warnings"][0]
    assert not forgetful["ok"] and "differs after set_state" in forgetful["problems"][0]


def test_an_array_native_environment_must_mark_its_lives():
    class Careless(Tally):
        def step(self, actions):
            self.terminated[0] = True
            self.life[1] += 1

    kept, vanished = check(Careless)["problems"]
    assert "'a' at tick 1: its life ended, but key 'life' did not change" in kept
    assert "'b' at tick 1: its life is gone" in vanished


def test_a_crash_is_a_problem_that_keeps_its_traceback(capsys):
    class Broken(Counter):
        def step(self, action):
            return 1 / 0

    assert "At tick 1 the environment raised ZeroDivisionError" in check(Broken)["problems"][0]
    assert "return 1 / 0" in capsys.readouterr().err


def test_the_summary_shows_groups_and_spaces(capsys):
    assert main(["--env", "pettingzoo:classic/tictactoe_v3", "--ticks", "5"]) == 0
    out = capsys.readouterr().out
    assert "player x 2" in out and "Discrete(9)" in out and "No problems found." in out


def test_stdout_is_one_json_object_even_when_the_check_fails(tmp_path):
    (tmp_path / "noisy.py").write_text("def make():\n    print('hello')\n    return 3\n")
    command = [sys.executable, "-m", "forge.check", "--env", f"{tmp_path}/noisy.py:make", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["ok"]) == (2, False)
    assert "gave a builtins.int" in result["problems"][0] and "Traceback" not in done.stderr


def test_seconds_take_units_of_time(monkeypatch):
    asked = []

    def watched(config, ticks, seconds):
        asked.append(seconds)
        return examine(config, ticks, seconds)

    monkeypatch.setattr("forge.envs.conformance.examine", watched)
    assert main(["--env", "gym:CartPole-v1", "--ticks", "2", "--seconds", "5m"]) == 0
    assert asked == [300]
