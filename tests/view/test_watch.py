import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from forge import Config, UsageError, watch
from forge.runs import checkpoints
from forge.show.performance import Performance, short_names
from forge.view import palette


def test_help_does_not_import_torch():
    code = "import sys, forge.watch, forge.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_replay_needs_no_extra_and_takes_under_5_kb_a_tick(run, tmp_path, monkeypatch):
    for module in "aiohttp", "aiohttp.web", "PIL", "PIL.Image", "matplotlib":
        monkeypatch.setitem(sys.modules, module, None)
    file = tmp_path / "new" / "replay.html"
    flags = ["--agents", "128", "--ticks", "100"]
    assert watch.main([run, "--record", str(file), *flags]) == 0
    assert file.stat().st_size < 100 * 5000
    with pytest.raises(UsageError, match=r"\[view\]"):
        watch.main([run])


def test_an_animation_shows_every_tick_and_every_run(run, tmp_path):
    watch.main([run, "forager", "--record", str(tmp_path / "a.gif"), "--ticks", "5"])
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 6
        colours = {colour for _, colour in gif.convert("RGB").getcolors()}
    used = [tuple(colour) in colours for colour in palette.rgb(palette.POPULATIONS[:3])]
    assert used == [True, True, False]


def test_an_animation_of_another_environment(tmp_path):
    pytest.importorskip("pygame")
    file = tmp_path / "a.gif"
    watch.main(["random", "--env", "gym:CartPole-v1", "--record", str(file), "--ticks", "3"])
    with Image.open(file) as gif:
        assert gif.size == (600, 400)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent", "--record", "old.html"], "There is no run 'absent'"),
        (["random", "--record", "old.mp4"], "ends in .html or .gif"),
        (["random", "--record", "old.html/new.html"], "Cannot write"),
        (["random", "--env", "blind.py:Blind", "--record", "old.html"], "rgb_array"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.html").write_text("kept")
    (tmp_path / "blind.py").write_text(
        "import gymnasium\n"
        "class Blind(gymnasium.Env):\n"
        "    observation_space = action_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return 0, 0.0, False, False, {}\n"
    )
    with pytest.raises(UsageError, match=message):
        watch.main(arguments)
    assert (tmp_path / "old.html").read_text() == "kept"


def test_a_merge_shares_the_world_equally(run):
    with Performance([run, "random"], Config()) as performance:
        assert performance.names == ["duel", "random"]
        assert np.bincount(performance.population).tolist() == [8, 8]
        assert (np.isnan(performance.match.inspect()[0]) == (performance.population == 1)).all()


def test_a_new_checkpoint_takes_over_the_same_world(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    latest = checkpoints.find(copy).path
    latest.rename(tmp_path / "later")
    with Performance([str(copy)], Config()) as performance:
        for _ in range(5):
            performance.match.tick()
        state, (values, _) = performance.match.env.get_state(0), performance.match.inspect()
        assert (performance.catch_up(), performance.note) == (False, "update 0")
        (tmp_path / "later").rename(latest)
        assert (performance.catch_up(), performance.note) == (True, "update 2")
        np.testing.assert_equal(performance.match.env.get_state(0), state)
        assert (performance.match.inspect()[0] != values).all()
        performance.match.tick()


def test_names_tell_runs_apart():
    assert short_names(["x/a", "y/a/", "random", "random"]) == [
        *("x/a", "y/a", "random", "random (2)")
    ]


def test_a_merge_refuses_populations():
    with pytest.raises(UsageError, match="own populations"):
        watch.main(["random", "forager", "--populations", "5"])
