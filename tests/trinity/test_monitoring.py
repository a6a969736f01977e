"""Metrics, evaluation and pictures during training."""

import json
import types
import urllib.request

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from forge.training import native as runner
from tests.helpers import run, weights
from tests.trinity.skills import Cue


def test_evaluation_at_intervals_leaves_training_as_it_was(native):
    plain, evaluated = (
        native(env="gym:CartPole-v1", horizon=16, eval_every=every, eval_ticks=40)
        for every in (None, 2)
    )
    assert "eval/score" not in run(plain, 4) and run(evaluated, 4)["eval/score"] > 8
    assert np.array_equal(weights(plain), weights(evaluated))


def test_metrics_are_complete_and_buffers_clear_every_32_updates(native):
    smith = native(updates=33, horizon=2, minibatches=1)
    smith.train()
    lines = [
        json.loads(line) for line in (smith.run_dir / "metrics.jsonl").read_text().splitlines()
    ]
    assert [line["update"] for line in lines] == list(range(1, 34))
    assert [line["update"] for line in lines if line.get("memory_mb", 0) > 50] == [32]
    last = lines[-1]
    assert last["agent_steps"] == 33 * 2 * 16 and last["score"] == last["lifetime"]
    assert {line["return"] for line in lines} == {-1, None}
    assert sum(
        value for key, value in last.items() if key.startswith("info/death/")
    ) == pytest.approx(1)
    for role in "blacksmith", "pantheon", "god", "sword":
        assert last[f"time/{role}/running"] > 0 and last[f"time/{role}/waiting"] > 0
    assert {
        "policy_loss",
        "value_loss",
        "entropy",
        "kl",
        "clip_fraction",
        "explained_variance",
        "grad_norm",
    } < set(last)


def test_a_score_function_replaces_the_score(native):
    metrics = native(env=Cue, horizon=8, score=lambda stats: -stats["info/right"]).run()
    assert metrics["score"] == -metrics["return"] < 0


def test_tensorboard_gets_pictures_of_the_world(native):
    with native(horizon=1, minibatches=1) as smith:
        run(smith, 32)
    assert set(EventAccumulator(str(smith.run_dir)).Reload().Tags()["images"]) == {
        "frame",
        "exploration",
    }


def test_render_serves_the_viewer_and_leaves_training_as_it_was(native):
    plain, shown = native(), native(render=True, ray="default")
    with urllib.request.urlopen(shown.render(port=0)) as page:
        assert b"<canvas" in page.read()
    assert run(plain, 2)["kl"] == run(shown, 2)["kl"]


def test_the_time_left_leaves_compiling_out(native, monkeypatch):
    """The first update takes 1,000 s by the clock, of which all but 1 are compiling."""
    smith, clock, shown = native(updates=3), [0.0], []
    costs, collect = iter([1000, 1, 1]), smith.realms.collect

    def slow_collect():
        report, cost = collect(), next(costs)
        clock[0] += cost
        report.compiling = cost - 1
        return report

    monkeypatch.setattr(smith.realms, "collect", slow_collect)
    monkeypatch.setattr(runner, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(runner.compiling, "take_seconds", lambda: 0.0)
    monkeypatch.setattr(runner.Dashboard, "show", lambda self, *args: shown.append(args[-1]))
    smith.train(show=True)
    assert shown == pytest.approx([2, 1, 0])
