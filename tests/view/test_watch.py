import contextlib
import itertools
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from forge import Config, UsageError, watch
from forge.display.live import LiveFeed
from forge.display.text import abbreviated
from forge.envs import pictures
from forge.play.watched_match import WatchedMatch, short_names
from forge.runs import checkpoints
from forge.view import watching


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
    used = [tuple(colour) in colours for colour in pictures.rgb(pictures.POPULATIONS[:3])]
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
        (["absent", "--record", "old.html", "--ticks", "1e9"], "ticks must be at most 100,000"),
        (["absent", "--record", "new.GIF", "--ticks", "10001"], "ticks must be at most 10,000"),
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
    with WatchedMatch([run, "random"], Config()) as watched:
        assert watched.names == ["duel", "random"]
        assert np.bincount(watched.population).tolist() == [8, 8]
        assert (np.isnan(watched.match.inspect()[0]) == (watched.population == 1)).all()


def test_a_new_checkpoint_takes_over_the_same_world(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    latest = checkpoints.find(copy).path
    latest.rename(tmp_path / "later")
    with WatchedMatch([str(copy)], Config()) as watched:
        for _ in range(5):
            watched.match.tick()
        state, (values, _) = watched.match.env.get_state(0), watched.match.inspect()
        assert (watched.catch_up(), watched.note) == (False, "update 0")
        (tmp_path / "later").rename(latest)
        assert (watched.catch_up(), watched.note) == (True, "update 2")
        np.testing.assert_equal(watched.match.env.get_state(0), state)
        assert (watched.match.inspect()[0] != values).all()
        watched.match.tick()


def test_a_world_that_restarts_for_a_checkpoint_ends_no_lives_in_the_table(monkeypatch):
    polls = itertools.count()
    monkeypatch.setattr(watching, "CHECKPOINT_POLL_SECONDS", 0)
    with (
        WatchedMatch(["random"], Config(env="mpe:simple_spread")) as watched,
        contextlib.closing(LiveFeed(watched.names, "", 0)) as feed,
    ):
        monkeypatch.setattr(type(watched.match.env), "can_save", False)
        monkeypatch.setattr(watched, "_saved_updates", lambda: [None if next(polls) < 30 else 1])
        feed.controls.add_pages(1)
        feed.controls.obey({"speed": 0})
        watching.broadcast(watched, feed, 60)
    table = feed.camera.totals.columns(persistent=False)
    assert (table["ends"], table["lifetime"]) == (3, 25)


def test_names_tell_runs_apart():
    assert short_names(["x/a", "y/a/", "random", "random"]) == [
        *("x/a", "y/a", "random", "random (2)")
    ]


@pytest.mark.parametrize(
    ("names", "short"),
    [
        ("survival_baseline_a survival_baseline_b forager", "…a …b forager"),
        ("survival_baseline survival_baseline_long", "…baseline …baseline_long"),
        ("lr0.1_survival_baseline lr0.3_survival_baseline", "lr0.1… lr0.3…"),
        ("sweep/a/survival_baseline sweep/b/survival_baseline", "…a… …b…"),
        ("survival_baseline forager", "survival_baseline forager"),
        ("team_0 team_1", "team_0 team_1"),
    ],
)
def test_long_alike_names_keep_the_part_that_differs(names, short):
    assert abbreviated(names.split()) == short.split()


def test_sigterm_ends_a_viewer_whose_environment_uses_pygame():
    pytest.importorskip("pygame")
    command = [sys.executable, "-m", "forge.watch", "random", "--env", "gym:CartPole-v1"]
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as viewer:
        try:
            assert any(line.startswith("Open http") for line in viewer.stdout)
            viewer.terminate()
            assert viewer.wait(20) == 128 + signal.SIGTERM
        finally:
            viewer.kill()


def test_a_merge_refuses_populations():
    with pytest.raises(UsageError, match="own populations"):
        watch.main(["random", "forager", "--populations", "5"])
