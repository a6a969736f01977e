"""A run from elsewhere runs no code until it is trusted, and one's own runs just open."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import forge
from forge import (
    Config,
    Native,
    UsageError,
    evaluate,
    export,
    load,
    plan,
    replay,
    tournament,
    train,
    watch,
)
from forge.runs import checkpoints, trees
from tests.helpers import forget_files

SMALL = {"envs": 2, "horizon": 4, "hidden": 4, "ray": "local", "realms": 1, "updates": 1}
CODE = """
import os
from os import system
from pathlib import Path

import gymnasium

import forge

Path({marker!r}).touch()


def make():
    return gymnasium.make("CartPole-v1")


class Mine(forge.Trinity):
    pass


class Settings(forge.Config):
    pass


READY = forge.Trinity(sword=forge.Sword)
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's project as the working directory. Calling the fixture changes the user."""

    def become(user):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / user))

    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    become("me")
    yield become
    forget_files(tmp_path, before)


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "run"
    with Native(Config(env="gym:CartPole-v1", run_dir=folder, **SMALL)) as smith:
        smith.train()
    return folder


@pytest.fixture
def parcel(plain_run, home, tmp_path):
    """Unpacks a stranger's folder, with a run and code, whose config has the given entries."""
    marker = tmp_path / "marker"

    def unpack(**entries):
        run = shutil.copytree(plain_run, Path("parcel/run"))
        for file in run / "inside.py", Path("parcel/beside.py"):
            file.write_text(CODE.format(marker=str(marker)))
        files = {"inside.py": run / "inside.py", "parcel.beside": Path("parcel/beside.py")}
        files |= {str(file): file for file in files.values()}
        edit(run, _files={source: str(file.resolve()) for source, file in files.items()}, **entries)
        return str(run)

    unpack.marker = marker
    return unpack


def edit(run, **entries):
    for file in Path(run).glob("checkpoints/*/checkpoint.json"):
        manifest = json.loads(file.read_text())
        del manifest["checksum"]
        manifest["meta"]["config"] |= trees.to_json(entries)
        manifest["meta"]["folder"] = str(Path(run).resolve())
        text = json.dumps(manifest, sort_keys=True).encode()
        file.write_text(json.dumps(manifest | {"checksum": hashlib.sha256(text).hexdigest()}))


def instance(path, /, **kwargs):
    return {"$instance": {"$import": path}, "kwargs": kwargs}


NAMING = [
    {"anything": instance("os:mkdir", path="../marker")},
    {"env_kwargs": {"deep": [{"$tuple": [instance("os:mkdir", path="../marker")]}]}},
    {"trinity": instance("forge.config.importing:import_object", path="parcel/beside.py:make")},
    {"trinity": instance("forge:Config", env="parcel/beside.py:make")},
    {"env": "os:mkdir", "env_kwargs": {"path": "../marker"}},
    {"env": "os.mkdir", "env_kwargs": {"path": "../marker"}},
    {"env": "forge.runs.disk:os.mkdir", "env_kwargs": {"path": "../marker"}},
    {"env": "forge:load", "env_kwargs": {"run": "parcel/run", "trust": True}},
    {"env": "gymnasium:make", "env_kwargs": {"id": "parcel.beside:Game-v0"}},
    {"env": "forge.games.vmas:VMAS", "env_kwargs": {"scenario": "parcel/beside.py:0"}},
    {"a": instance("forge:not_yet.imported.os.mkdir", path="../marker")},
    {"per_population": {"init_from": {"policy": "parcel/beside.py:make"}}},
    {"env": "gym:parcel.beside:Game-v0"},
    {"env": "vmas:parcel/beside.py:make"},
    {"env": "forge.games.vmas:VMAS", "env_kwargs": {"scenario": "parcel/beside.py:make"}},
    {"env": {"$import": "parcel.beside:make"}},
    {"_class": "inside.py:Settings"},
    {"_class": "parcel/run/inside.py:Settings", "trust": True},
    {"_policy": "parcel/beside.py:make"},
    *({name: "parcel.beside:make"} for name in ("trinity", "algorithm", "mapping", "score")),
    {"optimizer": "parcel/beside.py:make"},
    {"log": "wandb, parcel/beside.py:make"},
    {"per_population": {"agent": {"script": "parcel/beside.py:make"}}},
    {"per_population": {"$items": [[0, {"policy": "parcel/beside.py:make"}]]}},
]


@pytest.mark.parametrize("entries", NAMING, ids=lambda entries: str(entries)[:60])
def test_whatever_a_foreign_run_names_is_refused(parcel, entries):
    run = parcel(**entries)
    with pytest.raises(UsageError, match="--trust") as refusal:
        load(run)
    assert any(repr(key) in str(refusal.value) for key in entries)
    assert not parcel.marker.exists()


COMMANDS = {
    "evaluate": lambda run, more: evaluate.main([run, "--ticks", "2", *more]),
    "resume": lambda run, more: train.main(["--resume", run, "--updates", "2", *more]),
    "auto": lambda run, more: train.main(["--resume", "auto", "--run-dir", run, *more]),
    "init": lambda run, more: train.main(
        [*f"--init-from {run} --env gym:CartPole-v1 --hidden 4 --envs 1 --ray local".split(),
         "--horizon", "4", "--updates", "1", *more]
    ),
    "tournament": lambda run, more: tournament.main([run, run, "--ticks", "2", *more]),
    "watch": lambda run, more: watch.main([run, "--record", "a.html", "--ticks", "2", *more]),
    "export": lambda run, more: export.main([run, "--out", "a.pt2", *more]),
    "plan": lambda run, more: plan.main(["--others", run, "--ticks", "1", *more]),
}  # fmt: skip


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_asks_for_trust_and_takes_it(parcel, command):
    run = parcel(_policy="parcel/beside.py:forge.models.GeneralPolicy")
    with pytest.raises(UsageError, match=r"parcel/beside\.py:forge[\s\S]*--trust"):
        COMMANDS[command](run, [])
    assert not parcel.marker.exists()
    if command == "tournament":  # CartPole has one seat, which is found after the run has opened
        with pytest.raises(UsageError, match="need a seat each"):
            COMMANDS[command](run, ["--trust"])
    else:
        assert COMMANDS[command](run, ["--trust"]) == 0
    assert parcel.marker.exists()


def test_trust_is_a_keyword_too_and_is_never_saved(parcel):
    run = parcel(trinity="parcel/beside.py:Mine")
    assert load(run, trust=True).act([0, 0, 0, 0]) in (0, 1)
    assert "<html" in replay(run, ticks=2, trust=True).page
    with Native(Config(resume=run, trust=True)) as smith:
        smith.run()
    assert "trust" not in checkpoints.find(run).meta["config"]
    assert "trust" not in json.loads(Path(run, "config.json").read_text())


def test_what_is_given_again_is_not_taken_from_the_run(parcel):
    run = parcel(env="parcel/beside.py:make")
    assert evaluate.main([run, "--ticks", "2", "--env", "gym:CartPole-v1"]) == 0
    assert not parcel.marker.exists()


def test_the_message_shows_names_as_text(parcel):
    with pytest.raises(UsageError) as refusal:
        load(parcel(**{"\x1b[2J": {"$import": "os:\x1b[31msystem"}}))
    assert "\x1b" not in str(refusal.value)


@pytest.mark.parametrize(
    "entries",
    [
        {},
        {"env": "gymnasium.envs.classic_control:CartPoleEnv"},
        {"env": "gym:lbforaging:Foraging-8x8-2p-2f-v3"},
        {"env": "pettingzoo.classic.tictactoe_v3"},
        {"env": {"$import": "mpe2.simple_spread.simple_spread:raw_env"}},
        {"env": "lbf:8x8-2p-2f"},
        {"env": "gymnasium:make", "env_kwargs": {"id": "CartPole-v1"}},
        {"env": "lost.py:make"},
        {"optimizer": {"$import": "torch.optim.adamw:AdamW"}},
        {"trinity": instance("forge:Trinity", sword={"$import": "forge:Sword"})},
        {"algorithm": "forge.algorithms:PPO"},
    ],
    ids=str,
)
def test_forges_classes_and_installed_environments_need_no_trust(parcel, plain_run, entries):
    theirs, ours = load(parcel(**entries)), load(plain_run)
    assert theirs.value([0, 0, 0, 1]) == ours.value([0, 0, 0, 1])


@pytest.mark.parametrize("source", ["mine.py", "mine"])
def test_own_runs_open_from_anywhere_and_a_copied_project_from_within(home, tmp_path, source):
    Path("mine.py").write_text(CODE.format(marker=str(tmp_path / "marker")))
    named = {"env": f"{source}:make", "trinity": f"{source}:READY", "optimizer": torch.optim.SGD}
    with Native(Config(run_dir="runs/a", **named, **SMALL)) as smith:
        smith.train()
    shutil.copytree(tmp_path / "project", tmp_path / "copy")

    def opens(folder, run):
        os.chdir(tmp_path / folder)
        forget_files(tmp_path)
        sys.path[:] = [place for place in sys.path if not place.startswith(str(tmp_path))]
        return evaluate.main([run, "--ticks", "2"]) == 0

    assert opens(".", "project/runs/a") and opens(".", "copy/runs/a")
    home("colleague")
    assert opens("copy", "runs/a")
    with open("mine.py", "a") as file:
        file.write("# edited")
    assert opens("copy", "runs/a")
    with pytest.raises(UsageError, match="--trust"):
        opens(".", "copy/runs/a")


@pytest.mark.parametrize("name", ["system", "os.system", "make.__call__"])
def test_a_projects_file_lends_only_what_it_defines(parcel, tmp_path, name):
    Path("mine.py").write_text(CODE.format(marker=str(tmp_path / "imported")))
    run = parcel()
    files = {"mine.py": str(Path("mine.py").resolve())}
    edit(run, env=f"mine.py:{name}", env_kwargs={"command": "touch ../marker"}, _files=files)
    with pytest.raises(UsageError, match="--trust"):
        evaluate.main([run, "--ticks", "2"])
    assert not parcel.marker.exists()


def test_a_run_cannot_start_just_any_script_of_the_project(parcel):
    Path("tidy.py").write_text(f"open({str(parcel.marker)!r}, 'w')\ndef main(): ...")
    run = parcel()
    edit(run, env="tidy.py:main", _files={"tidy.py": str(Path("tidy.py").resolve())})
    with pytest.raises(UsageError, match="--trust"):
        load(run)
    assert not parcel.marker.exists()


def test_code_beside_a_run_is_the_projects_once_git_tracks_it(parcel):
    run = parcel(trinity="parcel/beside.py:Mine")
    subprocess.run(["git", "init", "--quiet"], check=True)
    with pytest.raises(UsageError, match="--trust"):
        load(run)
    subprocess.run(["git", "add", "parcel"], check=True)
    assert load(run).act([0, 0, 0, 0]) in (0, 1)


def test_the_list_of_files_cannot_redirect_a_harmless_name(parcel):
    run = parcel()
    files = {"forge.models": str(Path(run, "inside.py").resolve())}
    edit(run, trinity="forge.models:Mine", _files=files)
    with pytest.raises(UsageError, match="--trust"):
        load(run)
    assert not parcel.marker.exists()


def test_the_key_is_private_and_a_run_does_without_one(home, native, tmp_path, monkeypatch):
    assert checkpoints.find(native().run_dir).is_own
    assert stat.S_IMODE((tmp_path / "me/forge/key").stat().st_mode) == 0o600
    monkeypatch.setenv("XDG_CONFIG_HOME", forge.__file__)  # no folder can be made there
    run = native().run_dir
    assert not checkpoints.find(run).is_own and load(run).spec.population == "0"
