"""The commands, as a user runs them."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from experiments.endurance import await_updates, kill_repeatedly
from forge import cli, evaluate, train
from forge.runs import checkpoints
from forge.runs.metrics import read_metrics
from tests.cluster.nodes import two_nodes
from tests.helpers import forge

SMALL = ["--agents", "8", "--populations", "2", "--envs", "2", "--hidden", "8"]
PROJECT = """
import gymnasium, numpy as np
from forge import Config, Trinity
from forge.models import GeneralPolicy

class Steps(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), float(action), True, False, {}

class Wide(Trinity):
    def build_policy(self, config, spec):
        return GeneralPolicy(spec, config.width)

class Mine(Config):
    env = Steps
    trinity = Wide
    envs = 2
    horizon = 8
    epochs = 1
    width: int = 4
"""


def command(main, capfd, *arguments):
    """Run a command in this process: its exit code, stdout and stderr."""
    with pytest.raises(SystemExit) as stop:
        cli.run(main, list(map(str, arguments)))
    return stop.value.code, *capfd.readouterr()


def start(*arguments):
    command = [sys.executable, "-m", "forge.train", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes)


def test_train_resume_and_evaluate_a_users_class(tmp_path, capfd):
    (tmp_path / "mine.py").write_text(PROJECT)
    run = tmp_path / "my rün"
    flags = "--config", f"{tmp_path}/mine.py:Mine", "--ray", "local", "--run-dir", run
    code, out, _ = command(train.main, capfd, *flags, "--width", 6, "--lr", 0.05, "--updates", 2)
    assert code == 0 and f"python -m forge.evaluate '{run}'" in out
    assert command(train.main, capfd, "--resume", run, "--width", 6, "--steps", "0.16k")[0] == 0
    saved = json.loads((run / "config.json").read_text())
    assert (saved["width"], saved["device"], saved["updates"]) == (6, "cpu", None)

    events = EventAccumulator(str(run)).Reload()
    assert [event.step for event in events.Scalars("return")] == list(range(16, 161, 16))
    shown = events.Scalars("populations/agent/entropy")[-1].value
    assert shown == pytest.approx(read_metrics(run)[-1]["entropy"])

    result = json.loads(forge("evaluate", run, "--steps", 50, "--json").stdout)
    assert result["score"] == result["return"] > 0.9 and result["deaths"] == 50


def test_resume_auto_has_the_flags_of_the_run_that_it_finds(native):
    with native(env="gym:CartPole-v1", algorithm="dqn") as smith:
        flags = "--resume", "auto", "--run-dir", str(smith.run_dir), "--epsilon", "0.3"
    assert train.read_config(flags).epsilon == 0.3


def test_the_baselines_live_as_long_as_expected(capfd):
    def lifetime(name):
        return json.loads(
            command(evaluate.main, capfd, name, "--ticks", 300, "--worlds", 2, "--json")[1]
        )["lifetime"]

    assert lifetime("random") == pytest.approx(11, abs=1.5) and 100 < lifetime("forager") < 160


@pytest.mark.parametrize(
    ("main", "arguments", "message"),
    [
        (train.main, ["--populatons", 2], "Did you mean '--populations'"),
        (train.main, ["--gamma", 2], "from 0 to 1"),
        (train.main, ["--config", "configs.Caos"], "Did you mean 'Chaos'"),
        (train.main, ["--resume", "nowhere"], "no run"),
        (train.main, ["--env-kwargs", '{"helth": 3}'], "Did you mean 'max_health'"),
        (evaluate.main, ["forager", "--env", "gym:CartPole-v1"], "only the survival world"),
    ],
)
def test_mistakes_exit_2_with_one_message(capfd, main, arguments, message):
    code, out, err = command(main, capfd, *arguments)
    assert (code, out) == (2, "") and message in err and "Traceback" not in err


def test_local_mode_and_load_never_import_ray(tmp_path):
    script = """
import sys, forge
with forge.Native(forge.Config(ray="local", envs=2, agents=8, run_dir="run")) as smith:
    smith.run()
forge.load("run")
print("ray" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "False\n", done.stderr


def test_classes_from_a_script_work_on_the_workers(tmp_path):
    (tmp_path / "script.py").write_text(
        f"{PROJECT}\nfrom forge import Native\n"
        "with Native(Mine(realms=1)) as smith:\n    print(smith.run()['deaths'])"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "16\n", done.stderr


@pytest.mark.parametrize(
    ("number", "workers_too"), [(signal.SIGINT, False), (signal.SIGTERM, True)]
)
def test_a_signal_saves_and_leaves_no_process(tmp_path, number, workers_too):
    driver = start(*SMALL, "--realms", 1, "--run-dir", tmp_path)
    await_updates(driver, tmp_path, 3)
    family = psutil.Process(driver.pid).children(recursive=True)
    os.killpg(driver.pid, number)
    for process in family if workers_too else ():
        process.kill()
    output = driver.communicate(timeout=90)[0]
    assert driver.returncode == 128 + number and "--resume" in output, output
    saved = checkpoints.find(tmp_path)
    assert saved.update == read_metrics(tmp_path)[-1]["update"]
    assert bool(saved.meta["inexact"]) == workers_too
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs(family, 10)[1])


def test_ctrl_c_exits_with_130_when_the_reader_has_gone_too(tmp_path):
    driver = start(*SMALL, "--ray", "local", "--run-dir", tmp_path)
    await_updates(driver, tmp_path, 3)
    driver.stdout.close()
    driver.send_signal(signal.SIGINT)
    assert driver.wait(90) == 130
    assert checkpoints.find(tmp_path).update == read_metrics(tmp_path)[-1]["update"]


def test_workers_inherit_the_variables_that_an_environments_file_sets(tmp_path):
    (tmp_path / "game.py").write_text(
        "import os, gymnasium\n"
        "os.environ['GAME'] = 'CartPole-v1'\n"
        "def make(): return gymnasium.make(os.environ['GAME'])\n"
    )
    flags = "--env game.py:make --realms 1 --envs 1 --updates 1 --max-restarts 0 --run-dir run"
    done = forge("train", *flags.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert read_metrics(tmp_path / "run")[0]["agent_steps"] == 128


def test_a_second_ctrl_c_exits_at_once(tmp_path):
    driver = start(
        *SMALL,
        "--ray",
        "local",
        "--algorithm",
        "lives",
        "--batch-lives",
        "1e6",
        "--run-dir",
        tmp_path,
    )
    while not checkpoints.listed(tmp_path):
        assert driver.poll() is None, driver.stdout.read()
        time.sleep(0.1)
    time.sleep(1)
    driver.send_signal(signal.SIGINT)
    assert "Ctrl-C again" in next(line for line in driver.stdout if "forge:" in line)
    driver.send_signal(signal.SIGINT)
    assert driver.wait(30) == 130 and checkpoints.find(tmp_path).update == 0


def test_a_run_survives_kills_of_a_realm_and_of_the_driver(tmp_path):
    counts = kill_repeatedly(
        tmp_path, 2, 0, *SMALL, "--realms", 1, "--horizon", 64, "--updates", 60
    )
    assert counts == {"realm": 1, "driver": 1, "left behind": 0}
    assert [line["update"] for line in read_metrics(tmp_path)] == list(range(1, 61))


def test_training_on_two_nodes_survives_the_loss_of_one(tmp_path):
    project, run = tmp_path / "project", tmp_path / "run"
    project.mkdir()
    (project / "mine.py").write_text(PROJECT)
    with two_nodes() as nodes:
        nodes.hide_from_second(project)
        flags = "--config", "mine.Mine", "--ray", "remote", "--run-dir", run, "--seconds", 600
        driver = nodes.start_driver("-m", "forge.train", *flags, cwd=project)
        await_updates(driver, run, 3)
        nodes.lose_second()
        while not any(line["restarts"] for line in read_metrics(run)):
            await_updates(driver, run, 1)
        await_updates(driver, run, 3)
        driver.terminate()
        assert driver.wait(60) == 143
    steps = [line["agent_steps"] for line in read_metrics(run)]
    assert steps[1] - steps[0] == steps[-1] - steps[-2] == 16


def test_compiling_is_announced_and_is_no_part_of_the_runs_seconds(tmp_path):
    (tmp_path / "slow.py").write_text("""
import time, numba.extending
from forge import Sword, Trinity

def idle(): ...

@numba.extending.overload(idle)
def compile_slowly():
    clock, time.perf_counter = time.perf_counter, lambda: clock() + 1000
    numba.core.event.timer = time.perf_counter
    return lambda: None

class Slow(Sword):
    work = staticmethod(numba.njit(lambda: idle()))

    def act(self, turn):
        self.work()
        return super().act(turn)

class SlowTrinity(Trinity):
    sword = Slow
""")
    flags = "--envs 1 --agents 8 --ray local --seconds 500 --updates 2 --run-dir run".split()  # noqa: SIM905
    done = forge("train", "--trinity", "slow.py:SlowTrinity", *flags, cwd=tmp_path)
    assert done.stderr.count("Compiling") == 1, done.stderr
    assert [line["update"] for line in read_metrics(tmp_path / "run")] == [1, 2]
