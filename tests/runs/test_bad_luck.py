"""Nothing in a run folder is lost or replaced without a word."""

import json
import logging
import shutil
import signal
from bdb import BdbQuit

import pytest

from forge import Config, ForgeError, Sword, Trinity, UsageError, cli, evaluate, train
from forge.cluster import connection
from forge.runs import checkpoints, migrations, own_files
from forge.runs.metrics import read_metrics
from tests.envs.toys import Counter
from tests.fixtures.measure import FIXTURES
from tests.helpers import run

GAME = """
import sys
from tests.study.toys import Dial

class Game(Dial):
    def step(self, action):
        {}
        return super().step(action)
"""
SMALL = {"envs": 1, "horizon": 4, "hidden": 4, "epochs": 1, "minibatches": 1}


def test_a_copied_project_runs_its_own_code(native, tmp_path, monkeypatch, caplog, capfd):
    first, copy = tmp_path / "first", tmp_path / "deeper" / "copy"
    first.mkdir()
    (first / "game.py").write_text(GAME.format("self.level = 1.0"))
    monkeypatch.chdir(first)
    native(env="game.py:Game", run_dir="run", **SMALL).close()
    shutil.copytree(first, copy)
    (copy / "game.py").write_text(GAME.format("self.level = 25.0"))

    with caplog.at_level(logging.INFO, "forge"):
        for project, wanted in (copy, 25), (first, 1):
            evaluate.main([str(project / "run"), "--ticks", "2", "--json", "--ray", "local"])
            assert json.loads(capfd.readouterr().out)["return"] == wanted
    assert f"uses {copy / 'game.py'}, which has changed" in caplog.text
    assert f"uses {first / 'game.py'}." in caplog.text
    monkeypatch.chdir(copy)
    assert native(resume="run").run()["return"] == 25


@pytest.mark.parametrize(
    ("source", "file"),
    [("game.py", "game.py"), ("pack.game", "pack/game.py"), ("pack", "pack/__init__.py")],
)
def test_the_code_of_a_first_release_run_is_found_beside_it_too(tmp_path, source, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    manifest = FIXTURES / "runs/es/checkpoints/00000002/checkpoint.json"
    meta = json.loads(manifest.read_text())["meta"]
    meta["config"] |= {"run_dir": "runs/a", "_files": {source: f"/else/where/{file}"}}
    migrations.upgrade_meta(meta, tmp_path / "runs" / "a")
    own_files.follow_move(meta, tmp_path / "runs" / "a")
    assert meta["config"]["_files"] == {source: str(tmp_path / file)}


def test_a_renamed_folder_stays_one_whole_run(native, tmp_path):
    smith = native(updates=3)
    smith.run()
    old = smith.run_dir
    moved = old.rename(tmp_path / "renamed")
    smith.train()
    assert (smith.run_dir, old.exists()) == (moved, False)
    assert checkpoints.find(moved).update == len(read_metrics(moved)) == 3


def test_a_deleted_folder_stops_the_run(native):
    smith = native()
    shutil.rmtree(smith.run_dir)
    with pytest.raises(ForgeError, match="was deleted"):
        smith.save()
    assert not smith.run_dir.exists()


def test_a_damaged_best_is_set_aside(native, caplog):
    smith = native(eval_every=1, eval_ticks=1, env="gym:CartPole-v1", **SMALL)
    smith.run()
    smith.close()
    (smith.run_dir / "checkpoints/best/model.safetensors").write_bytes(b"cut")
    native(resume=smith.run_dir)
    assert (smith.run_dir / "checkpoints/best.damaged-1/model.safetensors").read_bytes() == b"cut"
    assert "damaged checkpoint best" in caplog.text


def test_metrics_without_checkpoints_are_not_overwritten(native):
    smith = native()
    smith.run()
    smith.close()
    shutil.rmtree(smith.run_dir / "checkpoints")
    with pytest.raises(UsageError, match=r"metrics\.jsonl would be overwritten"):
        native(run_dir=smith.run_dir)
    assert len(read_metrics(smith.run_dir)) == 1


def test_an_edit_of_config_json_is_answered(native, caplog):
    smith = native(algorithm="lives", precision="auto", device="auto", realms=None)
    smith.close()
    native(resume=smith.run_dir).close()
    assert "config.json" not in caplog.text
    file = smith.run_dir / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"lr": 0.25}))
    native(resume=smith.run_dir)
    assert "config.json has lr = 0.25" in caplog.text and "give --lr" in caplog.text


@pytest.mark.parametrize("ray", ["local", "default"])
def test_an_environment_that_exits_is_a_failure(tmp_path, capfd, ray):
    (tmp_path / "game.py").write_text(GAME.format("self.steps == 20 and sys.exit(0)"))
    words = f"--env {tmp_path}/game.py:Game --run-dir {tmp_path}/run --envs 1 --updates 2"
    with pytest.raises(SystemExit) as stop:
        cli.run(train.main, [*words.split(), "--ray", ray])
    printed = capfd.readouterr()
    assert stop.value.code == 1 and "game.py, line 7, called sys.exit(0)" in printed.err
    assert "Replacing" not in printed.err


@pytest.mark.parametrize(("method", "error"), [("loss", ZeroDivisionError), ("act", BdbQuit)])
def test_a_bug_in_a_local_sword_surfaces_at_once(native, caplog, method, error):
    def fail(self, *args):
        raise error

    own = type("Own", (Trinity,), {"sword": type("Failing", (Sword,), {method: fail})})
    with pytest.raises(error):
        native(trinity=own).run()
    assert "Replacing" not in caplog.text


def test_train_goes_on_after_ctrl_c_and_repeats_its_last_metrics(native):
    smith = native(updates=4)
    with pytest.raises(KeyboardInterrupt):
        smith.train(callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert run(smith, 1)["update"] == 2 and smith.resources.signals.received is None
    last = smith.train()
    assert last["update"] == 4 and smith.train()["lifetime"] == last["lifetime"]


def test_resume_auto_of_a_local_run_starts_no_ray(native, monkeypatch):
    smith = native()
    smith.close()
    monkeypatch.setattr(connection, "PrivateRay", None)
    with train.launch(Config(resume="auto", run_dir=smith.run_dir)) as again:
        assert again.config.ray == "local"


@pytest.mark.parametrize("field", ["resume", "init_from"])
def test_another_environment_is_named_as_the_cause(native, field):
    smith = native()
    smith.close()
    with pytest.raises(UsageError, match="environment differs"):
        native(env="gym:CartPole-v1", **{field: smith.run_dir})


def test_a_best_from_another_max_life_is_set_aside_in_a_renamed_folder(native, tmp_path):
    with native(env=Counter, horizon=90, epochs=1) as first:
        first.run()
    with native(resume=first.run_dir, max_life=2) as second:
        first.run_dir.rename(tmp_path / "moved")
        second.run()
    kept = {path.name for path in (tmp_path / "moved/checkpoints").glob("best*")}
    assert kept == {"best", "best.earlier-1"}
