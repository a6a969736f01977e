"""Runs whose code was edited, or whose settings changed on a resume, are another experiment."""

import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from forge import UsageError, sweep
from forge.config.importing import import_object
from forge.runs import checkpoints
from tests.fixtures import measure
from tests.study.test_comparison import rows, summary_of, texts

GAME = """
import os
import pay_rules
from tests.study.toys import Dial

class Game(Dial):
    def step(self, action):
        if os.environ.pop("EDIT_THE_RULES", None):
            print("# edited", file=open("pay_rules.py", "a"))
        return super().step(action)
"""
TINY = {"envs": 1, "horizon": 2, "hidden": 4, "epochs": 1, "minibatches": 1, "updates": 1}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("dial_game.py").write_text(GAME)
    Path("pay_rules.py").write_text("PAY = 1\n")
    yield
    for name in "dial_game", "pay_rules":
        sys.modules.pop(name, None)


@pytest.fixture
def train(native):
    def train(name, env="dial_game.py:Game", **settings):
        with native(env=env, run_dir=f"runs/{name}", **TINY | settings) as smith:
            smith.train()

    return train


def edit(file):
    Path(file).write_text(Path(file).read_text() + "PAY = 2\n")


def go(flags):
    tiny = [f"--{name}={value}" for name, value in TINY.items()]
    return sweep.main(["--out=runs", "--ray=local", *tiny, *flags.split()])


def runs_by_env():
    return Counter(row["env"] for row in rows(texts("runs")["score-runs.csv"]))


def test_a_game_is_one_however_it_is_named_and_two_once_it_is_edited(train):
    for seed, source in enumerate(
        ["./dial_game.py", "dial_game.py", Path("dial_game.py").resolve()]
    ):
        train(seed, env=f"{source}:Game", seed=seed)
    assert runs_by_env() == {"dial_game.py:Game": 3}
    edit("pay_rules.py")
    train("after", seed=3)
    envs = runs_by_env()
    assert sorted(envs.values()) == [1, 3] and all("(pay_rules.py " in env for env in envs)


@pytest.mark.parametrize(
    ("file", "first", "then"),
    [
        ("dial_game.py", "--grid lr=0.1", "--grid lr=0.1 --seed 1"),
        ("pay_rules.py", "--grid lr=0.1", "--grid lr=0.2"),
        ("dial_game.py", "--search lr=0..1 --trials 1", "--search lr=0..1 --trials 2"),
    ],
)
def test_a_sweep_does_not_go_on_with_an_edited_game(file, first, then):
    go(f"--env dial_game.py:Game {first}")
    edit(file)
    with pytest.raises(UsageError, match=f"trained with another version of {file}"):
        go(f"--env ./dial_game.py:Game {then}")


def test_a_helper_elsewhere_on_the_path_is_part_of_the_game(monkeypatch):
    Path("src/far_rules").mkdir(parents=True)
    Path("src/far_rules/pay.py").write_text("PRIZE = 1\n")
    monkeypatch.syspath_prepend(Path("src").resolve())
    with open("dial_game.py", "a") as file:
        file.write("\nif False:\n    from far_rules.pay import PRIZE\n")
    go("--env dial_game.py:Game")
    edit("src/far_rules/pay.py")
    with pytest.raises(UsageError, match=r"another version of far_rules/pay\.py"):
        go("--env dial_game.py:Game --seeds 2")


def test_a_sweep_stops_at_an_edit_while_it_runs(monkeypatch):
    monkeypatch.setenv("EDIT_THE_RULES", "1")
    with pytest.raises(UsageError, match=r"pay_rules\.py was edited during the sweep"):
        go("--env dial_game.py:Game --seeds 2")
    assert [run.name for run in Path("runs").glob("seed*")] == ["seed=0"]


def test_a_run_that_never_trained_starts_anew_with_the_mended_game(native):
    native(env="dial_game.py:Game", run_dir="runs/seed=0", gamma=0.5, **TINY).close()
    edit("dial_game.py")
    assert go("--env dial_game.py:Game") == 0
    assert checkpoints.find("runs/seed=0").meta["config"]["gamma"] == 0.99


def test_an_edit_to_the_configs_file_counts_by_the_values_that_it_changes():
    text = "from forge import Config\nclass Mine(Config):\n    env = 'dial_game.py:Game'\n"
    Path("mine.py").write_text(text)
    go("--config mine.py:Mine")
    edit("mine.py")
    go("--config mine.py:Mine --seeds 2")
    assert summary_of("runs") == {"ppo": (2, 0, "1.0")}


def test_a_run_that_changed_on_a_resume_is_kept_apart(train, native):
    def resume(name, **settings):
        with native(resume=f"runs/{name}", **settings) as smith:
            smith.train()
            smith.save()

    train("plain", lr=0.2, updates=3)
    train("resumed", lr=0.2, seed=1)
    resume("resumed", lr=0.7)  # makes no update
    resume("resumed", lr=0.2, updates=3, eval_every=5)
    train("changed", lr=0.1, seed=2)
    resume("changed", lr=0.2, updates=2)
    resume("changed", updates=3)
    assert summary_of("runs") == {
        "lr=0.2": (2, 0, "1.0"),
        "lr=0.1 until update 1 then 0.2": (1, 0, "1.0"),
    }
    edit("dial_game.py")
    resume("plain", updates=4)
    assert any(" until update 3 then " in env for env in runs_by_env())


def test_a_released_sweep_takes_new_seeds_into_its_methods():
    shutil.copytree(measure.SWEEP, "runs")
    flags = [*measure.SWEEP_FLAGS.split(), "--updates", "2", "--out", "runs", "--seeds", "3"]
    assert sweep.main(flags) == 0
    counts = {method: row[:2] for method, row in summary_of("runs", metric="entropy").items()}
    assert counts == {"lr=0.001": (3, 0), "lr=0.01": (3, 0)}


def test_a_foreign_sweep_is_reported_without_its_code_and_goes_on_only_with_trust(monkeypatch):
    Path("runs").mkdir()
    Path("runs/theirs.py").write_text("def note(metrics):\n    open('called', 'w').close()\n")
    go("--env gym:CartPole-v1 --log runs/theirs.py:note")
    Path("called").unlink()
    del sys.modules[import_object("runs/theirs.py:note").__module__]  # or it counts as the user's
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("another-user").resolve()))
    assert summary_of("runs/seed=0", metric="entropy")["ppo"][0] == 1
    with pytest.raises(UsageError, match=r"(?s)theirs\.py:note.*--trust"):
        go("--env gym:CartPole-v1 --updates 2")
    assert not Path("called").exists()
    assert go("--env gym:CartPole-v1 --updates 2 --trust") == 0
    assert Path("called").exists() and "trust" not in Path("runs/sweep.json").read_text()


@pytest.mark.parametrize("change", [{"eval_deterministic": True}, {"eval_episodes": 3}, {}])
def test_a_best_is_set_aside_after_another_evaluation_or_an_edit(train, native, change):
    train("a", eval_every=1, eval_episodes=2)
    if not change:
        edit("pay_rules.py")
    with native(resume="runs/a", updates=2, **change) as smith:
        smith.train()
    assert checkpoints.find("runs/a/checkpoints/best.earlier-1").update == 1
