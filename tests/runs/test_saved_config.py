import functools
import json
import math
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from forge import Config, UsageError
from forge.config import need
from forge.config.importing import import_object
from forge.config.saved import restore_config, save_config
from forge.config.values import Missing

PROJECT = """
from forge import Config

def make(): return "made"

class Roles:
    def __init__(self, sword=None): self.sword = sword
    def saved_form(self): return type(self), {"sword": self.sword}

class Mine(Config):
    heads: int = 4
    steps = 1000
    init_from = "runs/other"
    env = lambda: "from the class"
    trinity = Roles(sword=make)
    def score(self, lives): return self.heads
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's package in the working directory. Calling the fixture leaves it behind."""
    (tmp_path / "home/my_project").mkdir(parents=True)
    (tmp_path / "home/my_project/parts.py").write_text(PROJECT)
    (tmp_path / "home/my_project/__init__.py").touch()
    path = [entry for entry in sys.path if entry]
    monkeypatch.setattr(sys, "path", list(path))
    monkeypatch.chdir(tmp_path / "home")

    def leave():
        os.chdir(tmp_path)
        sys.path[:] = path
        for name in ("my_project", "my_project.parts"):
            sys.modules.pop(name, None)

    yield leave
    leave()


def saved(config):
    return json.loads(json.dumps(save_config(config), allow_nan=False))


def test_resolved_values_outlast_a_change_of_defaults(monkeypatch):
    config = Config(env="gym:CartPole-v1", seed=3)
    record, gamma = saved(config), config.gamma
    names = Config.fields.keys() - {"trust"}
    assert {name: record[name] for name in names} == {name: getattr(config, name) for name in names}
    monkeypatch.setattr(Config.fields["gamma"], "default", 0.123)
    assert restore_config(record).gamma == gamma
    del record["gamma"]  # as if a later version added it
    assert restore_config({**record, "removed_since": 1}).gamma == 0.123


def test_values_that_json_lacks():
    kwargs = {"size": (3, [4]), 5: math.inf, "$path": Path("a"), "f": [math.sqrt, Config]}
    kwargs |= {"map": np.eye(2, dtype=np.float32), "enum": signal.SIGINT, "empty": np.zeros((0, 2))}
    assert repr(restore_config(saved(Config(env_kwargs=kwargs))).env_kwargs) == repr(kwargs)


def test_values_are_written_as_the_first_release_wrote_them():
    kwargs = {"size": (3, np.int64(4)), "odd": {5: math.inf}, "map": np.ones((1, 1), np.uint8)}
    assert saved(Config(env_kwargs=kwargs | {"enum": signal.SIGINT}))["env_kwargs"] == {
        "size": {"$tuple": [3, 4]},
        "odd": {"$items": [[5, {"$float": "inf"}]]},
        "map": {"$array": [1], "dtype": "|u1", "shape": [1, 1]},
        "enum": {"$import": "signal:Signals.SIGINT"},
    }


def test_given_fields_win_and_replace_every_budget():
    record = saved(Config(lr=0.5, seed=1, steps=100, resume="a", init_from="b"))
    config = restore_config(record, Config(seed=2))
    assert (config.lr, config.seed, config.steps) == (0.5, 2, 100)
    assert (config.resume, config.init_from) == (None, None)
    config = restore_config(record, Config(updates=7))
    assert (config.steps, config.updates) == (None, 7)


def test_a_replaced_budget_stays_away_when_the_class_is_passed_again(project):
    mine = import_object("my_project.parts:Mine")
    record = saved(restore_config(saved(mine()), Config(updates=7)))
    config = restore_config(record, mine())
    assert (config.steps, config.updates) == (None, 7)


@pytest.mark.parametrize("value", [lambda: 1, functools.partial(int), Path("a").exists])
def test_what_has_no_import_path_is_missing_until_given_again(value):
    record = saved(Config(env=value, env_kwargs={"f": [value]}))
    config = pickle.loads(pickle.dumps(restore_config(record)))
    for use in (config.env, lambda: need(config.env), lambda: need(config.env_kwargs)):
        with pytest.raises(UsageError, match=r"'env.*config= or --config"):
            use()
    assert saved(config) == record
    assert need(restore_config(record, Config(env=value)).env) is value


@pytest.mark.parametrize("source", ["my_project.parts", "my_project/parts.py"])
def test_a_users_class_is_found_from_another_directory(project, source):
    record = saved(import_object(f"{source}:Mine")(heads=8, mapping=f"{source}:make"))
    project()
    config = restore_config(record, Config(updates=5))
    assert (type(config).__name__, config.steps, config.init_from) == ("Mine", None, None)
    assert (config.env(), config.score({}), config.trinity.sword()) == ("from the class", 8, "made")
    assert import_object(config.mapping)() == "made"


def test_the_classs_lambda_does_not_replace_another(project):
    record = saved(import_object("my_project.parts:Mine")(env=lambda: "a keyword"))
    assert isinstance(restore_config(record).env, Missing)


def test_a_lost_class_gets_a_stand_in_that_saves_as_the_original(project, tmp_path):
    record = saved(import_object("my_project.parts:Mine")(heads=8))
    project()
    (tmp_path / "home").rename(tmp_path / "away")
    config = pickle.loads(pickle.dumps(restore_config(record)))
    assert (config.heads, config.replace(heads="2").heads) == (8, 2)
    with pytest.raises(UsageError, match=r"my_project\.parts:Roles does not import"):
        need(config.trinity)
    record = saved(config)
    (tmp_path / "away").rename(tmp_path / "home")
    config = restore_config(record)
    assert (config.env(), config.trinity.sword()) == ("from the class", "made")


def test_a_script_is_never_imported(monkeypatch):
    script = type("Script", (Config,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Script", script, raising=False)
    record = saved(script(env=script))
    assert record["_class"] is None and isinstance(restore_config(record).env, Missing)
    assert type(restore_config(record, script())) is script
