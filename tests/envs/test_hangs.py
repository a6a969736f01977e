"""Isolated worlds that hang or die."""

import contextlib

import psutil
import pytest

from forge import Config, EnvError
from forge.check import examine
from forge.cluster import Lost
from forge.envs.checks.conformance import GRACE
from forge.envs.processes import child
from forge.envs.source import EnvSource
from tests.envs.digits import lives
from tests.envs.stalling import Stalling
from tests.envs.toys import step

PLACE = r"line \d+ of .*stalling.py, in stall\(\)"


@pytest.fixture
def trap(tmp_path):
    before = set(psutil.Process().children())
    yield tmp_path / "trap"
    assert set(psutil.Process().children()) <= before


def isolated(trap, **settings):
    return {"env": Stalling, "env_kwargs": {"trap": str(trap)}, "isolate": True} | settings


def test_a_step_that_hangs_is_replaced_until_the_restarts_are_spent(native, trap, caplog):
    smith = native(**isolated(trap, envs=1, horizon=10, timeout=1, max_restarts=1))
    trap.write_text("step once")
    metrics = smith.run()
    assert (metrics["restarts"], metrics["return"]) == (1, 5)
    assert "hangs at line" in caplog.text and "Traceback" not in caplog.text
    trap.write_text("step")
    with pytest.raises(Lost, match=f"hangs at {PLACE}.* within 1 s.*--timeout"):
        smith.run()
    smith.close()


def test_a_reset_is_tried_again_once_and_a_close_that_hangs_leaves_nothing(trap, monkeypatch):
    source = EnvSource(Config(**isolated(trap, timeout=1)))
    with contextlib.closing(source.make(1)) as env:
        trap.write_text("reset once")
        env.reset(0)
        assert lives(env, 5) == [(5, 5)]
        simulator = psutil.Process(*env.call("start_simulator"))
        trap.write_text("close")
        monkeypatch.setattr(child, "SECONDS_TO_END", 0.1)
    with contextlib.suppress(psutil.TimeoutExpired):
        simulator.wait(1)
    assert not simulator.is_running() or simulator.status() == psutil.STATUS_ZOMBIE

    trap.write_text("step dies")
    env = source.make(2)
    env.reset(0)
    with pytest.raises(EnvError, match=f"ended with signal 6 .* at {PLACE}"):
        step(env)


def test_a_start_that_keeps_hanging_ends_in_a_message(trap, monkeypatch, caplog):
    monkeypatch.setattr(child, "SECONDS_TO_START", 0)
    trap.write_text("__init__")
    with pytest.raises(EnvError, match=r"gave no answer within 0.1 s"):
        EnvSource(Config(**isolated(trap, timeout=0.1)))
    assert caplog.text.count("Starting a process again") == 1


def test_the_check_names_the_line_in_the_other_process(trap, monkeypatch):
    monkeypatch.setitem(GRACE, "step", 0)
    trap.write_text("step")
    (problem,) = examine(Config(**isolated(trap, envs=1)), seconds=0.2)["problems"]
    assert "hangs" in problem and "stalling.py, in stall()" in problem
