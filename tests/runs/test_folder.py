import json
import os
import signal
import subprocess
import sys

import pytest

import forge
from forge.errors import UsageError
from forge.runs import checkpoints
from forge.runs.folder import RunFolder, holds_run


def save(run, update):
    return checkpoints.save(run, update, {}, {"model": [update]}, keep=5)


def test_fresh_folders_are_unique(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda _: "20300101-000000")
    for _ in range(2):
        RunFolder.create(None, "gym:ALE/Pong").close()
    stem = "gym-ALE-Pong-20300101-000000"
    assert sorted(os.listdir("runs")) == [stem, f"{stem}-2"]


def test_a_run_begins_with_its_first_checkpoint(tmp_path):
    folder = RunFolder.create(tmp_path, "run")
    folder.write_config({"lr": 0.5})
    folder.close()
    (tmp_path / "checkpoints/.forge-tmp-00000000").mkdir(parents=True)
    assert not holds_run(tmp_path)
    RunFolder.create(tmp_path, "run").close()
    assert os.listdir(tmp_path / "checkpoints") == []
    save(tmp_path, 0)
    with pytest.raises(UsageError, match="--resume"):
        RunFolder.create(tmp_path, "run")
    written = json.loads((tmp_path / "config.json").read_text())
    assert (written["lr"], written["versions"]["forge"]) == (0.5, forge.__version__)
    assert "git_commit" in written


@pytest.mark.parametrize("name", ["file", "file/run", "x" * 300])
def test_unusable_places(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="run folder"):
        RunFolder.create(tmp_path / name, "run")


def test_two_trainers_in_one_process(tmp_path):
    first = RunFolder.create(tmp_path, "run")
    with pytest.raises(UsageError, match="Another trainer"):
        RunFolder.create(tmp_path, "run")
    save(tmp_path, 0)
    with pytest.raises(UsageError, match="Another trainer"):
        RunFolder.reopen(checkpoints.find(tmp_path))
    first.close()
    first.close()
    RunFolder.reopen(checkpoints.find(tmp_path)).close()


HOLDER = """
import os, subprocess, sys
from forge.runs.folder import RunFolder
folder = RunFolder.create(sys.argv[1], "run")
subprocess.Popen(["cat"], close_fds=False)
if os.fork() == 0:
    print("ready", flush=True)
sys.stdin.read()
"""


def test_the_lock_dies_with_its_process_though_children_live(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        with pytest.raises(UsageError, match="Another trainer"):
            RunFolder.create(tmp_path, "run")
        holder.kill()
        assert holder.wait() == -signal.SIGKILL
        RunFolder.create(tmp_path, "run").close()


def test_reopening_sets_damaged_checkpoints_aside(tmp_path):
    save(tmp_path, 1)
    for _ in range(2):
        (save(tmp_path, 2) / "model.safetensors").write_text("harmed")
        RunFolder.reopen(checkpoints.find(tmp_path)).close()
    names = sorted(os.listdir(tmp_path / "checkpoints"))
    assert names == ["00000001", "00000002.damaged-1", "00000002.damaged-2"]
    assert (tmp_path / "checkpoints" / names[1] / "model.safetensors").read_text() == "harmed"


def test_reopening_never_rewinds_over_intact_checkpoints(tmp_path):
    save(tmp_path, 1)
    save(tmp_path, 2)
    with pytest.raises(UsageError, match="not the run's latest"):
        RunFolder.reopen(checkpoints.find(f"{tmp_path}:1"))
    RunFolder.reopen(checkpoints.find(f"{tmp_path}:2")).close()
