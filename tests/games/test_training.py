"""The games' own policies and settings, and the script that tabulates them."""

import dataclasses
import json

import numpy as np
import pytest
import torch

from experiments.benchmarks import __main__ as script
from experiments.benchmarks import page, trials
from experiments.benchmarks.rows import ROWS
from forge import Config
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.games.lbf import ForagingPolicy
from forge.games.rware import Warehouse, WarehousePolicy
from forge.models import GeneralPolicy
from forge.models.policy import Spec
from forge.play.evaluation import evaluate, open_lineup
from tests.helpers import swords
from tests.trinity.skills import Cue


def start(name, policy, worlds=1):
    env = EnvSource(Config(env=name)).make(worlds)
    env.reset(0)
    return env, policy(Spec(env.teams[0].observation_space, env.teams[0].action_space))


def test_a_forager_sees_offsets_and_the_first_food_in_place_of_a_missing_one():
    _, policy = start("lbf:9x9-2p-2f", ForagingPolicy)
    food, gone, own, other = [2, 5, 3], [-1, -1, 0], [2, 6, 1], [8, 0, 2]
    seen = policy.view(torch.tensor([food + gone + own + other], dtype=torch.float32))[0]
    assert seen[:24].view(4, 6).tolist() == [
        [0, -1, 0, -0.25, 2, 1.5],
        [0, -1, 0, -0.25, 2, 0],
        [0, 0, 0, 0, 0, 0.5],
        [1, -1, 1.5, -1.5, 0, 1],
    ]
    assert seen[24:].tolist() == [-0.5, 0.5]


def test_the_compiled_view_equals_torchs():
    env, policy = start("lbf:2s-8x8-4p-3f", ForagingPolicy, 50)
    obs = torch.tensor(env.obs[0]["obs"])
    torch.testing.assert_close(policy.view(obs), policy.view(obs.clone().requires_grad_()))


def test_a_robot_sees_the_same_whichever_way_the_scene_is_turned():
    _, policy = start("rware:tiny-2ag", WarehousePolicy)
    cells = np.random.default_rng(0).random((3, 3, 7), np.float32)
    views, heading, turned_left = [], np.eye(4)[0], [3, 2, 0, 1]  # up, down, left, right
    for _ in range(4):
        obs = np.concatenate([[4, 5, 1], heading, [0], cells.ravel()], dtype=np.float32)
        views.append(policy.view(torch.tensor(obs[None]))[0, 6:])
        cells, heading = np.rot90(cells).copy(), heading[turned_left]
        cells[..., 1:5] = cells[..., 1:5][..., turned_left]
    assert all(torch.equal(view, views[0]) for view in views) and len(set(views[0].tolist())) > 31


def test_foraging_is_learned_with_no_setting_and_the_policy_plays_the_original(native):
    class Plain(Config):
        env, algorithm, steps = "lbf:5x5-2p-1f-coop", "mappo", 120_000

    smith = native(Plain)
    smith.train()
    lineup = open_lineup(smith.run_dir, Config(env="gym:lbforaging:Foraging-5x5-2p-1f-coop-v3"))
    result = evaluate(lineup, episodes=40)
    assert result["team_return"] > 0.95 and result["episode_length"] < 10


@pytest.mark.parametrize("env", ["lbf:5x5-2p-1f", "rware:tiny-2ag"])
def test_a_games_policy_has_a_memory_and_takes_no_filter(native, env):
    smith = native(env=env, recurrent=True, algorithm="qmix", horizon=4)
    assert swords(smith)[0].models[0].state_size and np.isfinite(smith.run()["value_loss"])
    with pytest.raises(UsageError, match="filter_observations"):
        native(env=env, filter_observations=True)


def test_another_world_with_a_games_preset_gets_the_general_policy(native):
    class Borrower(Cue):
        preset = Warehouse.preset

    assert type(swords(native(env=Borrower))[0].models[0].policy) is GeneralPolicy


@pytest.mark.parametrize(
    ("game", "given", "algorithm"),
    [
        ("kuhn_poker", {}, "mmd"),
        ("kuhn_poker", {"algorithm": "ppo"}, "ppo"),
        ("tic_tac_toe", {}, "ppo"),
    ],
)
def test_a_zero_sum_game_with_secrets_takes_mmd(native, game, given, algorithm):
    smith = native(env=f"openspiel:{game}", updates=1, **given)
    assert ("magnet_kl" in smith.train()) == (algorithm == "mmd")
    assert open_lineup(smith.run_dir, Config()).config.algorithm == algorithm


def test_a_curve_weighs_updates_by_their_episodes(monkeypatch):
    monkeypatch.setattr(trials, "CURVE_POINTS", 1)
    points = [[10, 0.1, None, 1], [20, 0.2, 1.0, 1], [30, 0.3, 0.0, 3]]
    assert trials.shortened(points) == [[30, 0.3, 0.25]]


def test_the_page_is_that_of_the_recorded_results():
    assert page.PAGE.read_text() == page.text(script.load())


def test_the_script_records_a_row_once_and_again_when_it_is_edited(tmp_path, monkeypatch):
    kuhn = next(row for row in ROWS if row.name == "kuhn")
    small = {"ray": "local", "realms": 1, "envs": 8, "eval_every": 1, "eval_ticks": 1}
    rows = [dataclasses.replace(kuhn, steps=200, fields=small)]
    monkeypatch.setattr(script, "ROWS", rows)
    monkeypatch.setattr(script, "RESULTS", file := tmp_path / "results.json")
    monkeypatch.setattr(trials, "FOLDER", tmp_path)
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")

    assert script.main(["ku*", "--seeds", "1"]) == 0
    first = json.loads(file.read_text())["kuhn/forge/0"]
    assert first["env_steps"] == 256 and len(first["curve"]) == 2
    assert first["score"] == pytest.approx(first["curve"][-1][2], abs=1e-3)
    assert f"| kuhn_poker | `mmd` | **{first['score']:.3f}** |" in page.PAGE.read_text()
    assert "| leduc_poker | `mmd` | not run |" in page.PAGE.read_text()
    assert (tmp_path / "images/benchmarks-poker.png").exists()

    trials.forget(rows[0], "forge", 0)
    assert script.main(["kuhn", "--seeds", "1"]) == 0
    assert script.load() == {"kuhn/forge/0": first} and not list(tmp_path.glob("kuhn-*"))
    rows[0] = dataclasses.replace(rows[0], steps=300)
    assert script.load() == {}
