import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from forge.errors import UsageError
from forge.runs import checkpoints, trees
from forge.runs.checkpoints import find


def save(run, update, value=None, best=False, keep=3):
    weights = np.full(100, update if value is None else value)
    parts = {"model": {"w": weights}, "state": [weights]}
    return checkpoints.save(run, update, {"score": -math.inf}, parts, best=best, keep=keep)


def weight(name):
    return find(name).read("model")["w"][0]


def flip(file, at=-1):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    "array",
    [
        np.array(2.5, np.float32),
        np.zeros((0, 3), np.int16),
        np.array([True, False]),
        np.arange(24).reshape(4, 6)[::-1, ::2],
        np.arange(6, dtype=np.float16).reshape(2, 3).T,
        np.broadcast_to(np.uint64(2**64 - 1), (2, 2)),
        np.array([np.nan, -np.inf]),
    ],
)
def test_arrays_survive_and_are_writable(array):
    loaded = trees.from_bytes(trees.to_bytes({"a": [array]}))["a"][0]
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert loaded.flags.writeable


def test_plain_values_survive():
    tree = {"z": None, "big": 2**127 + 1, "f": [math.inf, -math.inf, math.nan, 0.1, 1.0, True]}
    tree |= {"$array": {"$float": "é"}, "empty": [{}, []]}
    assert repr(trees.from_bytes(trees.to_bytes(tree))) == repr(tree)


def test_keys_with_slashes_do_not_collide():
    loaded = trees.from_bytes(trees.to_bytes({"a/b": np.ones(1), "a": {"b": np.zeros(1)}}))
    assert (loaded["a/b"][0], loaded["a"]["b"][0]) == (1, 0)


@pytest.mark.parametrize("value", [object(), {1: 2}, np.array([None])])
def test_what_would_need_pickle_is_refused_by_place(tmp_path, value):
    with pytest.raises(TypeError, match="/world/0"):
        checkpoints.save(tmp_path, 1, {}, {"state": {"world": [value]}}, keep=2)
    assert os.listdir(tmp_path / "checkpoints") == []


def test_names(tmp_path):
    run = tmp_path / "été 12:30"
    first = save(run, 9)
    save(run, 10)
    save(run, 11, best=True)
    for name in (run, f"{run}/", f"{run}:latest", f"{run}/:10", f"{run}:0010/"):
        assert (find(name).update, find(name).is_latest, find(name).run) == (10, True, run)
    for name in (f"{run}:9", first, f"{first}/"):
        assert (weight(name), find(name).is_latest, find(name).run) == (9, False, run)
    best = find(f"{run}:best")
    assert (best.update, best.is_latest, best.meta) == (11, False, {"score": -math.inf})
    assert best.has("state") and not best.has("league")
    assert weight(shutil.copytree(first, tmp_path / "copied out")) == 9


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("forage:7", "It has: 1, 2"),
        ("forage:bets", "Did you mean 'best'"),
        ("forag:best", "Did you mean 'forage'"),
        ("forage/checkpoints/00000007", "It has: 1, 2"),
        ("forage/checkpoints/00000001/model.safetensors", "no run"),
        (".", "Runs inside it: forage"),
    ],
)
def test_wrong_names(tmp_path, name, message):
    save(tmp_path / "forage", 1)
    save(tmp_path / "forage", 2)
    with pytest.raises(UsageError, match=message):
        find(tmp_path / name)


def test_retention_spares_the_best(tmp_path):
    save(tmp_path, 1, best=True)
    save(tmp_path, 2, best=True)
    for update in range(5):
        save(tmp_path, update, keep=2)
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["00000003", "00000004", "best"]
    assert weight(f"{tmp_path}:best") == 2


def test_best_falls_back_to_the_latest(tmp_path, caplog):
    save(tmp_path, 4)
    assert weight(f"{tmp_path}:best") == 4
    assert "no best" in caplog.text


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: flip(path / "state.safetensors"),
        lambda path: flip(path / "checkpoint.json", 27),  # the update's digit
        lambda path: (path / "checkpoint.json").write_text("[]"),
        lambda path: (path / "checkpoint.json").unlink(),
        lambda path: (path / "model.safetensors").write_bytes(b""),
        lambda path: (path / "model.safetensors").unlink(),
    ],
)
def test_damage_is_named_and_the_previous_used(tmp_path, caplog, harm):
    save(tmp_path, 1)
    harm(save(tmp_path, 2))
    assert weight(tmp_path) == 1
    assert "00000002 is damaged" in caplog.text
    assert find(f"{tmp_path}:1").is_latest
    with pytest.raises(UsageError, match="00000002 is damaged"):
        find(f"{tmp_path}:2")
    harm(save(tmp_path, 1))
    with pytest.raises(UsageError, match="no intact"):
        find(tmp_path)


def test_only_the_parts_asked_for_are_read(tmp_path):
    (save(tmp_path, 1) / "state.safetensors").unlink()
    checkpoint = find(tmp_path, parts=["model"])
    assert checkpoint.read("model")["w"][0] == 1
    with pytest.raises(UsageError, match="damaged"):
        checkpoint.read("state")


def test_a_newer_format_is_never_skipped(tmp_path):
    save(tmp_path, 1)
    (save(tmp_path, 2) / "checkpoint.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(UsageError, match="newer format 3"):
        find(tmp_path)


def test_a_found_checkpoint_outlives_pruning(tmp_path):
    save(tmp_path, 1)
    checkpoint = find(tmp_path)
    save(tmp_path, 2, keep=1)
    assert not checkpoint.path.exists()
    assert checkpoint.read("state")[0][0] == 1


@pytest.mark.parametrize("best", [False, True])
def test_a_save_in_the_middle_of_a_read_is_no_damage(tmp_path, monkeypatch, caplog, best):
    save(tmp_path, 1, best=best)
    read_file = checkpoints._read_file

    def interrupted(path, name):
        if name == "state.safetensors":
            monkeypatch.setattr(checkpoints, "_read_file", read_file)
            save(tmp_path, 2, best=best, keep=1)
        return read_file(path, name)

    monkeypatch.setattr(checkpoints, "_read_file", interrupted)
    assert weight(f"{tmp_path}:best" if best else tmp_path) == 2
    assert not caplog.text


# Forks one saver for each file operation of a save, and kills it just before that operation.
KILLER = """
import itertools, os, signal, shutil, sys
import numpy as np
from forge.runs import checkpoints

root, update, best = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
for fatal in itertools.count():
    run = shutil.copytree(f"{root}/start", f"{root}/killed/{fatal}")
    if os.fork() == 0:
        operations = itertools.count()
        def hook(event, arguments):
            if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir"):
                if next(operations) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        parts = {"model": {"w": np.full(100, 7)}, "state": [np.full(100, 7)]}
        checkpoints.save(run, update, {}, parts, best=best, keep=1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    print(status)
    if status != -signal.SIGKILL:
        break
"""


@pytest.mark.parametrize(("update", "best"), [(1, False), (2, False), (2, True)])
def test_kill_at_every_step_of_a_save(tmp_path, caplog, update, best):
    save(tmp_path / "start", 1)
    save(tmp_path / "start", 1, best=True)
    command = [sys.executable, "-c", KILLER, tmp_path, str(update), str(best)]
    statuses = [int(word) for word in subprocess.check_output(command).split()]
    assert len(statuses) > 10 and statuses == [-signal.SIGKILL] * (len(statuses) - 1) + [0]
    seen = []
    for fatal in range(len(statuses)):
        run = Path(tmp_path, "killed", str(fatal))
        name = f"{run}:best" if best else run
        seen.append(weight(name))
        assert find(name).read("state")[0][0] == seen[-1]
        save(run, update, 8, best=best, keep=1)
        assert weight(name) == 8
    assert seen == sorted(seen) and set(seen) == {1, 7}
    assert not caplog.text
