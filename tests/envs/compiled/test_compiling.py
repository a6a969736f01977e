"""Errors name the author's line, and the disk cache never serves old code."""

import errno
import os
import random
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from gymnasium import spaces

import forge
from forge.envs.compiled import cpu
from forge.kernels import jit

ROOT = Path(__file__).parents[3]


def idle(w):
    pass


def play(tick=idle, observe=idle, compiled=True, **parts):
    env = forge.World([forge.Team("a", spaces.Box(0, 9, (2,)), spaces.Discrete(2), ["a"])])
    parts = {"state": {"food": np.zeros(3), "score": 0}, "constants": {"size": 3}} | parts
    env.declare(reset=idle, tick=tick, observe=observe, **parts)
    env.compiled = compiled
    env.reset(0)
    env.step(env.new_actions())
    return env


def misspelt(w):
    w.fod[0] = 1


def through_a_helper(w):
    misspelt(w)


def sets_undeclared(w):
    w.scor = 1


def uses_a_class(w):
    w.score = len(Path("x").name)


def changes_a_constant(w):
    w.size = 4


def eats(w):
    w.food[0] = 1


def draws(w):
    w.obs[0, 0] = w.random()


def numpys_generator(w):
    w.score = np.random.randint(3)


def pythons_generator(w):
    w.score = random.randrange(3)


def stops(w):
    breakpoint()


def out_of_range(w):
    w.food[w.size] = 1


def adds_a_half(w):
    w.score += 0.5


def stores_a_half(w):
    w.life[0] = 0.5


def gives_an_observation(w):
    return w.food


def masks(w):
    w.mask[0, 0] = False


def has_no_self(w):
    w.score = self.size  # noqa: F821


def calls_one_without_self(w):
    has_no_self(w)


def assert_blames(culprit, message, **settings):
    with pytest.raises(forge.EnvError, match=message) as caught:
        play(**settings)
    line = culprit.__code__.co_firstlineno + 1
    source = Path(__file__).read_text().splitlines()[line - 1]
    assert f"{__file__}, line {line}:\n{source}\n" in str(caught.value)
    assert len(str(caught.value)) < 700


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("role", "function", "culprit", "message"),
    [
        ("tick", through_a_helper, misspelt, "'fod' was not declared. Did you mean 'food'"),
        ("tick", sets_undeclared, sets_undeclared, "Did you mean 'score'"),
        ("tick", changes_a_constant, changes_a_constant, "Constants never change"),
        ("observe", eats, eats, "may not change the state"),
        ("observe", draws, draws, "may not change the state or draw"),
        ("observe", gives_an_observation, gives_an_observation, "observe returns a value"),
        ("tick", masks, masks, "Only they write w.obs, w.mask"),
        ("tick", calls_one_without_self, has_no_self, "'self' is not defined"),
        ("tick", numpys_generator, numpys_generator, r"Use w.random\(\)"),
        ("tick", pythons_generator, pythons_generator, r"Use w.random\(\)"),
    ],
)
def test_a_fault_is_told_with_its_line(role, function, culprit, message, compiled):
    assert_blames(culprit, message, **{role: function}, compiled=compiled)


@pytest.mark.parametrize(("tick", "message"), [(uses_a_class, "Path"), (stops, "FORGE_COMPILE=0")])
def test_what_numba_cannot_compile_is_told_with_its_line(tick, message):
    assert_blames(tick, message, tick=tick)


@pytest.mark.parametrize(
    ("tick", "message"),
    [
        (out_of_range, "index 3 is out of bounds"),
        (adds_a_half, "as 0.0"),
        (stores_a_half, "not 0.5"),
    ],
)
def test_a_mistake_is_caught_without_compiling_too(tick, message, monkeypatch):
    monkeypatch.setenv("FORGE_COMPILE", "0")
    assert_blames(tick, message, tick=tick)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"state": {"name": "ann"}}, "declares 'name' as 'ann'"),
        ({"constants": {"rows": [[1], [1, 2]]}}, "declares 'rows'"),
        ({"state": {"reward": 0}}, "that name is taken"),
        ({"state": {"two words": 0}}, "cannot follow"),
        ({"scratch": {"size": 0}}, "'size' twice"),
        ({"tick": lambda self, w: None}, r"plain function tick\(w\)"),
        ({"tick": None}, r"must call self.declare\(tick=...\)"),
        ({"time_limit": 0}, "time_limit must be a whole number"),
    ],
)
def test_a_bad_declaration_is_named(parts, message):
    with pytest.raises(forge.UsageError, match=message):
        play(**parts)


SCRIPT = """
import numpy as np, forge, helpers
from gymnasium import spaces
from forge.config.importing import import_object
from forge.envs.compiled import cpu

def reward(kind):
    env = kind()
    env.reset(0)
    env.step(env.new_actions())
    (function,) = list(cpu._compiled.values())[-1:]
    print(env.reward[0], "loaded" if function.stats.cache_hits else "compiled")

def idle(w): pass
def tick(w): w.reward[0] = helpers.prize(w)

class Game(forge.World):
    def __init__(self):
        super().__init__([forge.Team("a", spaces.Discrete(2), spaces.Discrete(2), ["a"])])
        self.declare(reset=idle, tick=tick, observe=idle)

if __name__ == "__main__":
    reward(Game)
    cpu._compiled.clear()
    reward(import_object("./game.py:Game"))
    helpers.PRIZES[0] = 5
    reward(Game)
"""
HELPERS = """
import numba, numpy as np
PRIZES = np.ones(1)
@numba.njit(cache=True)
def more(amount): return amount {}
@numba.vectorize
def each(amount): return more(amount)
def prize(w): return each(PRIZES[0])
"""


def test_the_cache_follows_helpers_and_constants_in_other_files(tmp_path):
    def run(edit):
        (tmp_path / "helpers.py").write_text(HELPERS.format(edit))
        variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
        options = {"cwd": tmp_path, "env": os.environ | variables, "text": True}
        return subprocess.check_output([sys.executable, "-B", "game.py"], **options).splitlines()

    (tmp_path / "game.py").write_text(SCRIPT)
    assert run("+ 1") == ["2.0 compiled", "2.0 loaded", "6.0 compiled"]
    assert run("+ 1  # a comment") == ["2.0 loaded", "2.0 loaded", "6.0 loaded"]
    assert run("+ 2")[0] == "3.0 compiled"


def test_helpers_in_a_tuple_are_followed_and_checked():
    def scoring(at):
        helpers = (numba.njit(lambda food: at + 0 * food[at]),)

        def tick(w):
            w.score = helpers[0](w.food)

        return tick

    assert [play(scoring(at)).inspect().score for at in (0, 1)] == [0, 1]
    with pytest.raises(forge.EnvError, match="index 999 is out of bounds"):
        play(scoring(999))


def test_code_that_cannot_be_checked_is_refused():
    @numba.experimental.jitclass([])
    class Box:
        def __init__(self):
            pass

    def tick(w):
        Box()

    with pytest.raises(forge.EnvError, match=r"cannot check(?s:.*)Box\(\)"):
        play(tick)


def test_a_line_is_named_as_it_is_now_though_the_code_is_from_before_it_moved():
    compiled = []
    for blank_lines in 0, 3:
        source = "def tick(w):\n" + "\n" * blank_lines + "    w.food[w.size] = 1"
        exec(compile(source, "moved.py", "exec"), scope := {})
        with pytest.raises(forge.EnvError, match=f"moved.py, line {2 + blank_lines}:"):
            play(scope["tick"])
        compiled.append(len(cpu._compiled))
    assert compiled[0] == compiled[1]


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Calls a kernel of a mock Forge as a new process would. Gives its result and cache hits."""
    folder = tmp_path / "forge"
    folder.mkdir()
    (folder / "kernel.py").write_text("from forge.middle import SIZE\n")
    (folder / "middle.py").write_text("from forge import (\n    layout,\n)\n")
    monkeypatch.setattr(jit, "_ROOT", tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def call(size):
        (folder / "layout.py").write_text(f"SIZE = {size}\n")
        jit._read.cache_clear(), jit._stamp.cache_clear()
        scope = {"SIZE": size, "__name__": __name__}
        exec(compile("def kernel(): return SIZE", str(folder / "kernel.py"), "exec"), scope)
        kernel = jit.jit(scope["kernel"])
        return kernel(), len(kernel.stats.cache_hits)

    yield call
    jit._read.cache_clear(), jit._stamp.cache_clear()


def test_a_kernel_follows_an_edit_to_a_file_that_it_imports(launch):
    assert [launch(1), launch(1), launch(2), launch(2)] == [(1, 0), (1, 1), (2, 0), (2, 1)]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-99] + bytes(9) + old[-90:]])
def test_a_damaged_cache_file_is_replaced(launch, tmp_path, damage):
    launch(1)
    (file,) = (tmp_path / "cache").glob("*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert [launch(1), launch(1)] == [(1, 0), (1, 1)]


def test_a_full_disk_only_means_no_cache(launch, tmp_path, monkeypatch):
    def write_nothing(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_nothing)
    assert [launch(1), launch(1)] == [(1, 0), (1, 0)]
    assert not list((tmp_path / "cache").glob("*/*"))
