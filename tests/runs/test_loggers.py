"""The real clients of W&B and MLflow, on files. Neither is given anything to connect to."""

import contextlib
import json
import shutil
import socket
import struct
import subprocess
import sys
import threading

import gymnasium
import pytest

from forge import Config, UsageError
from forge.runs import loggers, trackers
from forge.runs.metrics import read_metrics

POLE = {"env": "gym:CartPole-v1", "horizon": 16}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)


def killed_and_resumed(native, **settings):
    """Logs 3 updates, loses the checkpoint of the third, and goes on from the second to 5."""
    with native(**POLE, **settings, updates=3) as smith:
        smith.run(), smith.run()
        smith.save()
        smith.log("odd name (%)", 7)
        smith.train()
    shutil.rmtree(smith.run_dir / "checkpoints" / "00000003")
    with native(resume=smith.run_dir, updates=5, lr=0.01) as smith:
        smith.train()
    return smith.run_dir, read_metrics(smith.run_dir)


def wandb_records(file):
    """An offline run's records. They lie in pieces within blocks of 32 kB, after 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at < len(data):
        if -at % 2**15 < 7:
            at += -at % 2**15
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb_gets_every_update_under_one_identity(native):
    import wandb

    try:
        run, lines = killed_and_resumed(native, log="WandB, tensorboard")
    finally:
        wandb.teardown()
    launches = [list(wandb_records(file)) for file in sorted(run.glob("wandb/offline*/*.wandb"))]
    opened = [next(one.run for one in records if one.HasField("run")) for records in launches]
    assert {(one.run_id, one.display_name, one.project) for one in opened} == {
        ((run / "tracking-id").read_text(), run.name, "forge")
    }
    assert {item.key: item.value_json for item in opened[-1].config.update}["lr"] == "0.01"
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item}
        for one in launches[-1]
        if one.HasField("history")
    ]
    assert [(row["_step"], row["entropy"]) for row in rows] == [
        (line["agent_steps"], line["entropy"]) for line in lines
    ]
    assert len(rows) == 5


def test_mlflow_gets_each_update_once_in_one_run(native):
    import mlflow

    run, lines = killed_and_resumed(native, log="mlflow", lr=0.002)
    client = mlflow.MlflowClient()
    (record,) = client.search_runs([client.get_experiment_by_name("forge").experiment_id])
    assert (record.info.run_name, record.info.status) == (run.name, "FINISHED")
    assert (record.data.params["lr"], record.data.tags["resumed.lr"]) == ("0.002", "0.01")
    assert record.data.metrics["odd name ___"] == 7
    (population,) = lines[0]["populations"]
    history = client.get_metric_history(record.info.run_id, f"populations/{population}/entropy")
    assert [point.step for point in history] == [32, 64, 96, 128, 160]
    assert history[-1].value == lines[-1]["entropy"]


class Gauge(gymnasium.Env):
    """Has infos whose names differ only in signs, and raises `error` at its tenth step."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, error=None, infos=None):
        self.error, self.infos, self.steps = error, infos or {}, 0

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.error and self.steps == 10:
            raise self.error
        return 0, 1.0, True, False, dict(self.infos)


GAUGE = {"env": Gauge, "envs": 1, "horizon": 4, "max_restarts": 0}


def mlflow_runs():
    import mlflow

    client = mlflow.MlflowClient()
    return client, client.search_runs([client.get_experiment_by_name("forge").experiment_id])


def test_mlflow_keeps_names_apart_that_differ_in_a_sign(native):
    infos = {"x>0": 2}
    with native(**GAUGE, env_kwargs={"infos": infos}, log="mlflow", updates=1) as smith:
        smith.train()
    infos |= {"x<0": 1, "x_0": 3}
    with native(resume=smith.run_dir, env_kwargs={"infos": infos}, updates=2) as smith:
        smith.train()
    client, (record,) = mlflow_runs()
    series = {
        record.data.tags.get(f"name/{name}", name): [
            point.value for point in client.get_metric_history(record.info.run_id, name)
        ]
        for name in record.data.metrics
        if name.startswith("info/x")
    }
    assert series == {"info/x>0": [2, 2], "info/x<0": [1], "info/x_0": [3]}


def test_both_trackers_hear_how_a_run_ended(native):
    import wandb

    codes = []
    try:
        for error in ZeroDivisionError, KeyboardInterrupt:
            settings = GAUGE | {"env_kwargs": {"error": error}, "log": "wandb,mlflow"}
            with pytest.raises(error), native(**settings, updates=5) as smith:
                smith.train()
            codes.append(smith.run_dir)
    finally:
        wandb.teardown()
    files = [file for run in codes for file in run.glob("wandb/offline*/*.wandb")]
    records = [one for file in files for one in wandb_records(file) if one.HasField("exit")]
    assert [one.exit.exit_code for one in records] == [1, 255]
    ended = {one.info.run_name: one.info.status for one in mlflow_runs()[1]}
    assert ended == {"run0": "FAILED", "run1": "KILLED"}


def test_wandb_without_a_login_stops_before_training(native, tmp_path, monkeypatch):
    import wandb

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with contextlib.ExitStack() as stack:
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        stack.callback(wandb.teardown)
        with pytest.raises(UsageError, match=r"wandb login.*WANDB_MODE=offline"):
            native(**POLE, log="wandb")
    assert not list(tmp_path.glob("run*"))


def test_runs_that_start_together_share_a_new_store():
    code = "import pathlib, forge.runs.trackers as t; t.MLflow(pathlib.Path('a'), 'id', {}).close()"
    started = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [process.wait() for process in started] == [0, 0]


def test_a_broken_store_costs_a_warning(native, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-store:")
    with native(**POLE, log="mlflow", updates=2) as smith:
        assert smith.train()["update"] == 2
    assert "mlflow may lack some of this run's metrics" in caplog.text


class Flaky:
    """Refuses its first rows, and does not return from `close`."""

    next_step, got, refused, released = 0, [], threading.Event(), threading.Event()

    def __init__(self, run, identity, settings):
        pass

    def send(self, rows):
        if not self.refused.is_set():
            self.refused.set()
            raise ConnectionError("the server is down")
        self.got += [row["update"] for row in rows]

    def close(self, ending):
        self.released.wait()


def test_a_service_that_fails_catches_up_and_one_that_hangs_is_left(native, monkeypatch, caplog):
    monkeypatch.setitem(trackers.TRACKERS, "json", Flaky)  # under the name of a module that exists
    monkeypatch.setattr(loggers, "SEND_SECONDS", 0.01)
    monkeypatch.setattr(loggers, "CLOSE_SECONDS", 1)
    with native(**POLE, log="json", updates=3) as smith:
        smith.run()
        assert Flaky.refused.wait(30)
        smith.train()
    Flaky.released.set()
    assert Flaky.got == [1, 2, 3]
    assert "the server is down" in caplog.text and "it took over 1 s" in caplog.text


def test_callbacks_get_every_update_whatever_they_do(native, tmp_path, caplog):
    (tmp_path / "mine.py").write_text(
        "def note(m):\n    print(m['update'], file=open('seen', 'a'))"
    )
    seen = []

    def vandal(metrics):
        seen.append(metrics.pop("update"))
        raise RuntimeError("no route")

    smith = native(**POLE, log="mine.py:note", updates=3)
    assert smith.train(callback=vandal)["update"] == 3
    smith.run()
    assert seen == [1, 2, 3] and (tmp_path / "seen").read_text().split() == list("1234")
    assert caplog.text.count("The logger vandal failed") == 1


def test_a_bad_logger_is_refused_before_the_folder_is_made(native, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    for name, message in {
        "wnadb": "Did you mean 'wandb'",
        "wandb": r"pip install '.\[wandb\]'",
        "math:pi": "a function",
    }.items():
        with pytest.raises(UsageError, match=message):
            native(**POLE, log=name)
    assert not list(tmp_path.glob("run*"))


def test_a_field_of_the_users_named_log_is_forges_and_is_refused_by_name(native):
    class Mine(Config):
        log: str = "verbose"

    with pytest.raises(UsageError, match="log takes wandb"):
        native(Mine, **POLE, envs=2)
