"""Seeds, saved states and pictures."""

import copy

import numpy as np
import pytest
from safetensors.numpy import load, save

from forge.envs import pictures
from forge.envs.survival import Survival
from forge.errors import EnvError

SETTINGS = {"agents": 24, "combat": True, "size": 20, "border": 1, "immunity": 2}


def started(worlds=1, seed=0, **changes):
    env = Survival(worlds, **{**SETTINGS, **changes})
    env.reset(seed)
    return env


def outputs(env, world):
    arrays = [*env.obs[0].values(), env.masks[0], env.alive, env.acts, env.life]
    return [array[env.world == world].tobytes() for array in arrays]


def future(env, world, ticks=40):
    """All that a world shows while every world gets the same seeded actions."""
    rng, shown = np.random.default_rng(0), [outputs(env, world)]
    for _ in range(ticks):
        actions = rng.integers(0, 5, (len(env.agents), 3))
        env.step([{"action": np.tile(actions, (env.worlds, 1))}])
        shown += [outputs(env, world), env.reward[env.world == world].tobytes()]
    return shown


def test_a_world_depends_on_its_seed_and_not_on_its_batch():
    assert future(started(3, seed=5), 2) == future(started(seed=7), 0)
    assert future(started(seed=6), 0) != future(started(seed=7), 0)


def test_a_second_reset_forgets_the_first():
    env = started(seed=1)
    future(env, 0)
    env.reset(2)
    assert future(env, 0) == future(started(seed=2), 0)


@pytest.mark.parametrize("changes", [{}, {"random_cap": True, "births_per_tick": 1}])
def test_a_state_continues_bit_for_bit_in_another_world_and_instance(changes):
    source, target = started(2, **changes), Survival(3, **SETTINGS, **changes)
    future(source, 1, ticks=25)
    state = source.get_state(1)
    expected = future(source, 1)
    target.set_state(2, load(save(state)))
    assert future(target, 2) == expected


def test_set_state_leaves_other_worlds_alone():
    env = started(2)
    env.set_state(0, started(seed=9).get_state(0))
    assert future(env, 1) == future(started(seed=1), 0)


def test_a_deep_copy_is_a_snapshot():
    env = started()
    twin = copy.deepcopy(env)
    assert future(env, 0) == future(twin, 0)


@pytest.mark.parametrize(
    "changes",
    [{"agents": 25}, {"size": 21}, {"regrowth": 0.5}, {"combat": False}, {"populations": 2}],
)
def test_a_state_of_another_kind_of_world_is_refused(changes):
    env = started()
    with pytest.raises(EnvError, match="settings that it was saved with"):
        env.set_state(0, started(**changes).get_state(0))
    assert future(env, 0, ticks=2) == future(started(), 0, ticks=2)


@pytest.mark.parametrize(
    ("key", "value"), [("agents", -1), ("agents", 99), ("order", 24), ("tiles", 6)]
)
def test_a_damaged_state_is_refused(key, value):
    env = started()
    state = env.get_state(0)
    state[key][0] = value
    with pytest.raises(EnvError, match=f"damaged: its '{key}'"):
        env.set_state(0, state)


def test_misuse_is_named():
    env = Survival()
    with pytest.raises(EnvError, match="Call reset"):
        env.step(env.new_actions())
    env.reset(0)
    with pytest.raises(EnvError, match=r"shape \(3,\), not \(128,\)"):
        env.step([{"action": np.zeros(3)}])
    with pytest.raises(EnvError, match="from 0 to 0, not 1"):
        env.get_state(1)
    with pytest.raises(EnvError, match="another kind of world"):
        env.set_state(0, {})


def test_the_picture_shows_tiles_and_teams(scene):
    image = scene("..~", {}, {"column": 1}, populations=2).render()
    assert (image.shape, image.dtype) == ((6, 18, 3), np.uint8)
    colours = pictures.rgb((*pictures.POPULATIONS[:2], pictures.TERRAIN[3]))
    assert np.abs(image[3, [3, 9, 15]] - colours.astype(int)).max() < 8
