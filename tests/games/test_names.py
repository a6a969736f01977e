"""How the prefix of `--env` finds a game."""

import os
import subprocess
import sys

import pytest

import forge.games
from forge import UsageError, load
from forge.config.game_names import game_prefixes, is_game_name
from forge.envs.resolve import maker_for

NEW_GAME = """
import functools

from forge import Preset, UsageError
from forge.models import GeneralPolicy
from tests.trinity.skills import Cue


class Narrow(GeneralPolicy):
    def __init__(self, spec, hidden, recurrent):
        super().__init__(spec, 3, recurrent)


class Riddle(Cue):
    preset = Preset(policy=Narrow, settings={"lr": 0.125})

    def __init__(self, worlds=1, level=0):
        super().__init__(worlds)
        self.level = level


def read_name(name):
    if not name.isdigit():
        raise UsageError("Write riddle:LEVEL.")
    return functools.partial(Riddle, level=int(name))
"""


@pytest.fixture
def new_game(tmp_path):
    (folder := tmp_path / "games").mkdir()
    (folder / "riddle.py").write_text(NEW_GAME)
    forge.games.__path__.append(str(folder))
    game_prefixes.cache_clear()
    yield
    forge.games.__path__.pop()
    game_prefixes.cache_clear()
    sys.modules.pop("forge.games.riddle", None)


def printed(code, folder):
    places = os.pathsep.join(sys.path)
    options = {"cwd": folder, "text": True, "env": os.environ | {"PYTHONPATH": places}}
    return subprocess.check_output([sys.executable, "-c", code], **options).split()


def test_a_new_game_is_one_new_file(new_game, native):
    assert is_game_name("riddle:3") and "forge.games.riddle" not in sys.modules
    assert maker_for("Riddle:3").make().level == 3
    with native(env="riddle:3", horizon=4) as smith:
        smith.run()
    assert smith.config.lr == 0.125
    assert type(load(smith.run_dir).module).__name__ == "Narrow"
    with pytest.raises(UsageError, match="riddle:LEVEL"):
        native(env="riddle:hard")
    with pytest.raises(UsageError, match="riddle:NAME"):
        maker_for("nothing")


def test_games_are_listed_and_recognised_without_an_import(tmp_path):
    code = (
        "import sys; from forge.config import game_names, preset\n"
        "for env in 'lbf:8x8-2p-2f', 'vmas:balance', 'rware:tiny-2ag':\n"
        "    assert game_names.is_game_name(env) and preset.named_world(env)\n"
        "print(*{'numba', 'torch', 'vmas', 'rware'} & set(sys.modules))"
    )
    assert printed(code, tmp_path) == []
    assert {"lbf", "openspiel"} <= set(game_prefixes()) and "common" not in game_prefixes()


def test_a_game_without_a_policy_of_its_own_loads_no_torch(tmp_path):
    code = "import sys, forge.games.mpe, forge.games.openspiel; print('torch' in sys.modules)"
    assert printed(code, tmp_path) == ["False"]


def test_a_users_module_keeps_its_name(tmp_path):
    (tmp_path / "mpe.py").write_text("def simple_spread(): pass")
    code = (
        "from forge.config import game_names; from forge.envs.resolve import maker_for\n"
        "for env in 'mpe:simple_spread', 'mpe:simple_spread_v4':\n"
        "    print(maker_for(env).target.__module__, game_names.is_game_name(env))"
    )
    assert printed(code, tmp_path) == ["mpe", "False", "forge.games.mpe", "False"]


@pytest.mark.parametrize("env", ["vmas:file.py:Scenario", "rware:warehouse.Warehouse", "os:mkdir"])
def test_a_name_that_leads_to_other_code_is_no_games(env):
    assert not is_game_name(env)


def test_a_suite_is_called_by_its_game():
    names = "vmas:file.py:Mine", "openspiel:go(board_size=5)", "lbf:5x5-2p-1f"
    assert [maker_for(name).name for name in names] == ["Mine", "go", "lbf:5x5-2p-1f"]
