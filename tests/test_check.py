"""The check command."""

import contextlib
import json
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from forge import Config, Env, EnvError, Team
from forge.check import examine, main
from forge.envs.checks.conformance import GRACE
from forge.envs.checks.inspection import TICKS
from tests.envs.digits import Parallel, Single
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


def test_loose_bounds_are_a_problem_and_other_dtypes_are_warnings():
    space = Dict(far=Box(0, 1, (1,)), whole=Box(0, 9, (1,), np.uint8), wide=LINE)
    shown = {"far": np.float32([2]), "whole": np.float32([0.5]), "wide": np.zeros(1)}
    result = check(lambda: Fixed(space, shown))
    (far,), (whole, wide) = result["problems"], result["warnings"]
    assert "'far' holds 2, outside its bounds 0 to 1" in far
    assert "'whole' does not fit its Box's dtype, and is read as floats" in whole
    assert wide == "Agent 'agent' at tick 0: observation key 'wide' has dtype float64, not float32."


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

    monkeypatch.setattr("forge.check.examine", watched)
    assert main(["--env", "gym:CartPole-v1", "--ticks", "2", "--seconds", "5m"]) == 0
    assert asked == [300]


class Careless(Tally):
    def step(self, actions):
        self.terminated[0] = True


class Stale(Tally):
    def step(self, actions):
        self.life += ~self.terminated
        self.terminated[:] = True


class Drifting(Single):
    observation_space = Box(0, 9, (1,), np.uint8)

    def deal(self):
        self.digit = 0
        return np.array([self.steps / 2])


class Wandering(Tally):
    def __init__(self, worlds=1):
        Env.__init__(self, [Team("all", Discrete(3), Discrete(3), ["a", "b"])], worlds)

    def reset(self, seed):
        self.obs[0]["obs"][:] = 0


class Overshooting(Counter):
    observation_space = Box(0, 2, (1,))


@pytest.mark.parametrize(
    "make", [Stale, Wandering, Drifting, Careless, Overshooting, lambda: Walk(forgetful=True)]
)
def test_what_the_check_calls_a_problem_stops_training_with_the_same_words(native, make):
    def without_values(text):
        return re.sub(r"tick \d+|'\w+'", "", text)

    first = check(make)["problems"][0]
    with pytest.raises(EnvError) as stop:
        native(env=make, horizon=20).run()
    assert without_values(str(stop.value)) == without_values(first)


def test_no_strict_makes_one_warning_of_what_training_can_live_with(native, caplog):
    assert native(env=Overshooting, horizon=20, strict=False).run()["return"] == 3
    assert caplog.text.count("holds 3, outside its bounds 0 to 2") == 1
    flags = ["--env", f"{__file__}:Overshooting", "--ticks", "5"]
    assert (main(flags), main([*flags, "--no-strict"])) == (2, 0)
    assert native(env=Careless, horizon=20, strict=False).run()["deaths"]
    assert native(env=lambda: Walk(forgetful=True), horizon=20, strict=False).run()["update"] == 1


def test_the_inspection_ends_and_leaves_no_world_open(native):
    smith = native(env=Walk, horizon=TICKS - 1, epochs=1)
    smith.run()
    source = smith.resources.source
    assert len(source._sharing.in_use()) == 3
    smith.run()
    assert len(source._sharing.in_use()) == 1


def test_one_world_is_checked_alone(capsys):
    flags = ["--env", "tests.envs.digits:OneAtATime", "--ticks", "5"]
    assert (main(flags), main([*flags, "--envs", "1"])) == (2, 0)
    assert "5 ticks in 1 world;" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (lambda: Play(lambda _: "a b?", ["a", "b"]), "'b' at .*has not had a move"),
        (lambda: Fixed(LINE, [0.0], info={"action_mask": [0, 1, 0]}), "has left no choice"),
        (lambda: Fixed(LINE, [0.0], MultiBinary(2), {"action_mask": [0, 1]}), "has left no choice"),
    ],
)
def test_an_environment_with_nothing_to_learn_gets_a_warning_in_both(native, caplog, make, warning):
    result = check(make)
    assert result["ok"] and re.search(warning, " ".join(result["warnings"]))
    native(env=make, horizon=64, epochs=1).run()
    assert len(re.findall(warning, caplog.text)) == 1


def test_steps_that_stay_empty_stop_both(native):
    def make():
        return Parallel(lambda *_: ({},) * 5)

    assert "five empty dicts 200 times" in examine(Config(env=make))["problems"][0]
    with pytest.raises(EnvError, match="five empty dicts"):
        native(env=make, horizon=200).run()


def test_a_budget_of_steps_does_not_wait_for_agents_that_never_move(native, monkeypatch):
    monkeypatch.setattr("forge.envs.checks.inspection.MOST_STILL_TICKS", 30)
    smith = native(env=lambda: Play(lambda tick: "a?" if tick else "a", ["a"]), steps=99, horizon=8)
    with pytest.raises(EnvError, match="No agent has had a move for 30 ticks"):
        smith.train()


def test_a_copy_that_fails_after_set_state_is_a_problem():
    class Lossy(Walk):
        def set_state(self, state):
            super().set_state(state)
            self.rng = None

    assert re.search("raised AttributeError.*after set_state", check(Lossy)["problems"][0])


def test_a_step_that_hangs_is_a_problem(monkeypatch):
    class Stuck(Counter):
        def step(self, action):
            with contextlib.suppress(Exception):
                threading.Event().wait()

    monkeypatch.setitem(GRACE, "step", 0)
    (problem,) = examine(Config(env=Stuck), seconds=0.2)["problems"]
    assert "the environment hangs" in problem and "--seconds" in problem
    assert "test_check.py, in step()" in problem
