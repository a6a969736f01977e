import logging

import pytest

from forge import Config, Native
from tests.play.games import Everything


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    """A recurrent mappo run of the game with every kind of space."""
    place = {"ray": "local", "realms": 1, "precision": "float32", "device": "cpu"}
    size = {"envs": 2, "horizon": 12, "hidden": 8, "updates": 2, "lr": 0.02}
    folder = tmp_path_factory.mktemp("everything") / "run"
    config = Config(env=Everything, algorithm="mappo", recurrent=True, run_dir=folder)
    with Native(config.replace(**place, **size)) as smith:
        smith.train()
    return folder


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    """torch writes out every graph if this logger has a handler, and pytest would give it one."""
    logger = logging.getLogger("torch.__trace")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "addHandler", lambda handler: None)
