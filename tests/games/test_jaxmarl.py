"""JaxMARL's own games as an `Env`: they play as the compiled ones, and score their runs."""

import json
import os
import sys

import jax
import numpy as np
import pytest

import forge
from forge import evaluate
from forge.config.game_names import is_game_name
from forge.envs.sampling import random_tables
from forge.games import jaxmarl, smax
from tests.games.test_originals import ours

pytestmark = pytest.mark.usefixtures("hasty_jax")

WORLDS = 8
"""As many as an evaluation plays, since each size of batch is compiled anew."""
KITCHEN = {"layout": "WWPWW\n0A AX\nL   1\nWBPXW", "possible_recipes": [[0, 0, 1]]}
KITCHEN |= {"max_steps": 25, "agent_view_size": 1, "negative_rewards": True}


def pair(game, name, **keywords):
    compiled = ours(f"{game}:{name}", WORLDS, **keywords)
    original = ours(f"jaxmarl:{game}/{name}", WORLDS, **keywords)
    for attribute in "teams", "side_names", "declared_sides", "has_masks":
        assert getattr(original, attribute) == getattr(compiled, attribute)
    assert type(original).preset is type(compiled).preset
    return compiled, original


def assert_same_step(compiled, original):
    """What is shown after a restart is left out, since each game draws its own starts."""
    for name in "reward", "side_reward", "shaping_reward", "terminated", "truncated", "acts":
        np.testing.assert_allclose(getattr(original, name), getattr(compiled, name), atol=1e-6)
    np.testing.assert_allclose(
        original.final_global_state(), compiled.final_global_state(), 0, 1e-4
    )
    over = np.array([compiled.inspect(world).ticks == 0 for world in range(WORLDS)])[compiled.world]
    for name, values in compiled.infos.items():
        assert (original.infos[name][over] == values[over]).all()
    for team in compiled.groups:
        last, going = over & (compiled.team == team), ~over & (compiled.team == team)
        for tables, rows in ("final_obs", last), ("obs", going):
            seen = (getattr(env, tables)[team]["obs"][rows] for env in (original, compiled))
            np.testing.assert_allclose(*seen, atol=1e-4)
        assert (original.masks[team][going] == compiled.masks[team][going]).all()
    return over


def test_the_originals_battle_plays_as_the_compiled_one(monkeypatch):
    """Units start in reach and fall to one shot, and time is short, so all kinds of end occur."""
    uniform = jax.random.uniform

    def without_jitter(key, shape=(), **bounds):
        return uniform(key, shape, **bounds) if shape else 0.0

    monkeypatch.setattr(jax.random, "uniform", without_jitter)
    compiled, original = pair("smax", "3s_vs_5z", self_play=True, max_steps=1, won_battle_bonus=2)
    compiled.declare(constants={"jitter": (0.0, 0.0)}), compiled.reset(0)
    rng, wins, deaths, time_outs = np.random.default_rng(0), 0, 0, 0
    for _ in range(40):
        state = original._states
        for world in np.flatnonzero(state.step == 0):
            state.unit_positions[world] = rng.uniform(14, 18, (8, 2))
            state.unit_health[world] = 5 * (rng.random(8) < 0.5) | np.isin(range(8), [0, 7])
            state.unit_alive[world] = state.unit_health[world] > 0
        for world in range(WORLDS):
            w = compiled.inspect(world)
            w.units["x"], w.units["y"] = state.unit_positions[world].T
            w.units["health"], w.alive[:] = state.unit_health[world], state.unit_alive[world]
            w.units["cooldown"] = state.unit_weapon_cooldowns[world]
            for env in compiled, original:
                env.set_state(world, env.get_state(world))
        actions, lives = random_tables(original, rng), original.life.copy()
        compiled.step(actions), original.step(actions)
        over = assert_same_step(compiled, original)
        assert ((original.life != lives) == over).all()
        wins += original.infos["episode/won"][over].sum() / 8
        deaths += (original.terminated & ~over).sum()
        time_outs += (over & (original.side_reward < 2)).reshape(WORLDS, -1).all(1).sum()
    assert min(wins, deaths, time_outs) >= 5


def test_the_originals_kitchen_plays_as_the_compiled_one():
    compiled, original = pair("overcooked", "", **KITCHEN)
    compiled.declare(constants={"random_reset": True}), compiled.reset(0)
    rng, soups, shaping = np.random.default_rng(0), 0, 0
    for tick in range(300):
        if tick % KITCHEN["max_steps"] == 0:
            state, cooks = original._states, original._states.agents
            for world in range(WORLDS):
                w = compiled.inspect(world)
                cooks.pos.y[world], cooks.pos.x[world] = w.cooks["row"], w.cooks["column"]
                cooks.dir[world], cooks.inventory[world] = w.cooks["facing"], w.cooks["held"]
                state.grid[world, ..., 1], state.grid[world, ..., 2] = w.items, w.timers
            assert (original.render(3) == compiled.render(3)).all()
        actions = [{"action": np.minimum(rng.integers(8, size=original.slots), 5)}]
        compiled.step(actions), original.step(actions)
        soups += original.infos["episode/soups"][assert_same_step(compiled, original)].sum() / 2
        shaping += original.shaping_reward.sum()
    assert soups >= 5 and shaping >= 50


def test_a_world_replays_from_its_seed_and_from_its_state():
    first, second = ours("jaxmarl:smax/3m", WORLDS), ours("jaxmarl:smax/3m", WORLDS)
    second.reset(2)
    assert (second.global_state()[:-2] == first.global_state()[2:]).all()
    assert len(np.unique(first.global_state(), axis=0)) == WORLDS
    rng = np.random.default_rng(0)
    for _ in range(9):
        first.step(random_tables(first, rng))
    for world in range(WORLDS):
        second.set_state(world, first.get_state(world))
    for _ in range(30):
        for name in "alive", "life", "masks":
            np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
        assert (first.obs[0]["obs"] == second.obs[0]["obs"]).all()
        actions = random_tables(first, rng)
        first.step(actions), second.step(actions)
    assert first.life.min() > 1 and (first.render(0) != first.render(1)).any()
    assert jax.config.jax_platforms == os.environ.get("JAX_PLATFORMS", "cpu")


def test_a_run_of_the_compiled_game_is_scored_in_the_original(native, capsys):
    with native(env="smax:3m", algorithm="mappo", critic="state", horizon=4, hidden=8) as smith:
        smith.run()
    results = []
    for env in "smax:3m", "jaxmarl:smax/3m":
        capsys.readouterr()
        evaluate.main([str(smith.run_dir), "--env", env, "--episodes", "96", "--json"])
        results.append(json.loads(capsys.readouterr().out))
    for key, margin in ("episode/won", 0.05), ("team_return", 0.05), ("episode_length", 1.5):
        assert results[1][key] == pytest.approx(results[0][key], abs=margin)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("jaxmarl:hanabi", {}, "Write jaxmarl:smax/MAP"),
        ("jaxmarl:smax/2s3", {}, "Did you mean '2s3z'"),
        ("jaxmarl:overcooked/cramped", {}, "Did you mean 'cramped_room'"),
        ("jaxmarl:smax/3m", {"max_step": 5}, "Did you mean 'max_steps'"),
        ("jaxmarl:overcooked/cramped_room", {"max_steps": 0}, "max_steps must be a whole number"),
    ],
)
def test_a_bad_name_or_keyword_is_explained(name, keywords, message):
    with pytest.raises(forge.UsageError, match=message):
        ours(name, **keywords)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert is_game_name("jaxmarl:smax/8m") and jaxmarl.Smax.preset is smax.PRESET
    with pytest.raises(forge.UsageError, match=r"pip install '\.\[jaxmarl\]'"):
        ours("jaxmarl:smax/8m")
