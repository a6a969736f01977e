"""The script that writes the table of benchmarks."""

import dataclasses
import json
import sys
from concurrent.futures import ThreadPoolExecutor as Threads

import numpy as np
import pytest

from experiments.benchmarks import __main__ as script
from experiments.benchmarks import page, paper_foraging, trials
from experiments.benchmarks.rows import BUDGETS, PARTNERS_BUDGET, ROWS, SHORT_BUDGET
from forge.config import Config, resolve
from forge.envs.source import EnvSource
from forge.games import smax

SMALL = {"ray": "local", "realms": 1, "envs": 8, "horizon": 10}


def row_called(name, **settings):
    row = next(row for row in ROWS if row.name == name)
    return dataclasses.replace(row, settings=row.settings | settings)


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """The table's rows, to be filled in. All that the script writes goes to `tmp_path`."""
    monkeypatch.setattr(script, "ROWS", [])
    monkeypatch.setattr(page, "ROWS", script.ROWS)
    monkeypatch.setattr(script, "RESULTS", tmp_path / "results.json")
    monkeypatch.setattr(trials, "FOLDER", tmp_path)
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")
    return script.ROWS


def test_the_page_is_that_of_the_recorded_results_and_none_is_out_of_date():
    assert script.load() == json.loads(script.RESULTS.read_text())
    assert page.PAGE.read_text() == page.text(script.load())


def test_a_family_has_one_budget_and_no_row_is_tuned():
    assert len({row.name for row in ROWS}) == len(ROWS)
    for row in ROWS:
        if budget := BUDGETS.get(row.settings["env"].partition(":")[0]):
            expected = SHORT_BUDGET if row.section == "algorithms" else budget
            assert row.settings["env_steps"] == (PARTNERS_BUDGET if row.pool else expected)
            assert row.original
            assert row.settings.keys() <= {"env", "env_kwargs", "algorithm", "env_steps", "policy"}


def test_an_interval_is_students():
    mean, margin = page.interval(np.array([1.0, 2.0, 3.0]))
    assert (mean, margin) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)


def test_a_curve_weighs_updates_by_their_episodes(monkeypatch):
    monkeypatch.setattr(trials, "CURVE_POINTS", 1)
    points = [[10, 0.1, None, 1], [20, 0.2, 1.0, 1], [30, 0.3, 0.0, 3]]
    assert trials.shortened(points) == [[30, 0.3, 0.25]]


def test_the_papers_foods_are_lighter_than_all_can_lift():
    env, gaps = paper_foraging.make("10x10-3p-3f"), set()
    for seed in range(50):
        env.reset(seed=seed)
        game = env.unwrapped
        gaps.add(sum(player.level for player in game.players) - game.field.max())
    assert min(gaps) == 1


@pytest.mark.parametrize("row", [one for one in ROWS if one.section in ("foraging", "warehouse")])
def test_a_rows_original_has_the_spaces_that_it_is_trained_in(row):
    trained_in = {name: row.settings.get(name, {}) for name in ("env", "env_kwargs")}
    ours, theirs = (EnvSource(Config(**one)).make(1) for one in (trained_in, row.original))
    assert len(theirs.agents) == len(ours.agents)
    assert theirs.teams[0].observation_space == ours.teams[0].observation_space


def test_a_tuned_preset_outdates_its_results(monkeypatch):
    before = row_called("smax-2s3z").stamp("forge")
    monkeypatch.setitem(smax.PRESET.settings, "lr", 1.0)
    assert row_called("smax-2s3z").stamp("forge") != before


def test_a_row_is_run_once_and_again_when_it_is_edited(rows, tmp_path):
    rows.append(row_called("kuhn", **SMALL, steps=200, eval_every=1))
    assert script.main(["ku*", "--seeds", "1"]) == 0
    first = script.load()["kuhn/forge/0"]
    assert first["env_steps"] == 240 and len(first["curve"]) == 3
    assert first["sampled"] == pytest.approx(first["curve"][-1][2], abs=1e-3)
    line = "| kuhn_poker | mmd | {greedy:.3f} | {sampled:.3f} | {greedy:.3f} | 1 |".format(**first)
    assert line in page.PAGE.read_text() and (tmp_path / "images/benchmarks-poker.png").exists()

    trials.forget(rows[0], "forge", 0)
    assert script.main(["kuhn", "--seeds", "1"]) == 0
    assert script.load() == {"kuhn/forge/0": first} and not list(tmp_path.glob("kuhn*"))
    rows[0] = row_called("kuhn", **SMALL, steps=300, eval_every=1)
    assert script.load() == {}


@pytest.mark.parametrize(("seconds", "seeds"), [(179, 5), (180, 3)])
def test_quick_rows_get_five_seeds_and_others_three(rows, monkeypatch, seconds, seeds):
    rows.append(row := row_called("kuhn"))
    monkeypatch.setattr(page, "write", lambda results: None)
    result = {"seconds": seconds, "timed": True, "stamp": row.stamp("forge")}
    monkeypatch.setattr(trials, "scored", lambda *trial: result)
    assert script.main(["kuhn"]) == 0 and len(script.load()) == seeds


def test_untimed_seeds_run_side_by_side_and_give_no_minutes(rows, monkeypatch):
    rows.append(row := row_called("kuhn"))
    monkeypatch.setattr(script.futures, "ProcessPoolExecutor", lambda jobs, _: Threads(jobs))
    monkeypatch.setattr(page, "draw", lambda *_: None)

    def scored(row, trainer, seed, timed):
        length = {"env_steps": 1000, "seconds": 120 if timed else 600, "timed": timed}
        return length | {"greedy": seed, "hardware": "", "stamp": row.stamp(trainer)}

    monkeypatch.setattr(trials, "scored", scored)
    assert script.main([row.name, "--untimed", "2"]) == 0
    assert "| 1.500 ± 6.353 |  | 2.000 | 2 | 1k |  |" in page.PAGE.read_text()
    assert script.main([row.name]) == 0
    assert "| 2.000 ± 1.963 |  | 4.000 | 5 | 1k | 2.0 |" in page.PAGE.read_text()


def test_minutes_are_never_a_mean_over_machines():
    row, seed = row_called("kuhn"), {"env_steps": 1000, "timed": True, "greedy": 0}
    seeds = [("new", 60), ("old", 600), ("new", 120)]
    text = page.text(
        {
            f"kuhn/forge/{at}": seed | {"hardware": hardware, "seconds": seconds}
            for at, (hardware, seconds) in enumerate(seeds)
        }
    )
    assert f"| {row.task} | mmd | 0.000 ± 0.000 |  | 0.000 | 3 | 1k | 1.5 |" in text
    assert "Timed on new." in text


def test_a_run_that_began_untimed_gives_no_minutes(rows, monkeypatch):
    trial = row_called("kuhn", **SMALL, steps=200, eval_every=1), "forge", 1

    def is_timed():
        return json.loads((trials.trained(*trial, timed=True) / "trained.json").read_text())[
            "timed"
        ]

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(trials.Native, "train", lambda smith: sys.exit(143))
        trials.trained(*trial, timed=False)
    assert not is_timed()
    trials.forget(*trial)
    assert is_timed()


def test_a_clumsy_partner_keeps_the_whole_runs_schedules():
    pool = row_called("cross-coord_ring-partners").pool
    whole, clumsy = (resolve(Config(**one.settings), agents=2, movers=2) for one in pool[:2])
    assert clumsy.updates * clumsy.envs * clumsy.horizon == 1_228_800 < whole.env_steps
    assert (clumsy.anneal_steps, clumsy.shaping_steps) == (whole.anneal_steps, whole.shaping_steps)


def test_cross_play_is_beside_runs_that_are_not_in_the_pool(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "STRANGERS", trials.STRANGERS[:3])
    small = SMALL | {"env_steps": 80, "env_kwargs": {"max_steps": 5}, "stagger": 0}
    alone = row_called("overcooked-coord_ring", **small)
    row = row_called("cross-coord_ring-partners", **small)
    rows.append(dataclasses.replace(row, strangers=alone, pool=(alone,), original={}, episodes=6))
    assert script.main([row.name, "--seeds", "1"]) == 0
    seeds = sorted(int(run.name.rpartition("-")[2]) for run in tmp_path.glob("coord_ring-*"))
    assert seeds == [0, trials.POOL_SEEDS, *trials.STRANGERS]
    assert script.load()[f"{row.name}/forge/0"]["greedy"] == 0  # no soup takes 5 ticks
