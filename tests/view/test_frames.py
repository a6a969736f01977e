"""What a frame says of lives: the table's numbers, and the graves."""

import numpy as np
import pytest

from forge import Config
from forge.display.frames import Camera
from forge.display.lives import Graves
from forge.envs.source import EnvSource
from forge.envs.survival import Survival


def shoot(camera, env):
    unknown = np.full((env.slots, 2), np.nan, np.float32)
    return camera.shoot(env, lambda: (unknown[:, 0], unknown)).arrays


def watch(env, names="a", joined_late=False):
    camera = Camera(names, "")
    if joined_late:
        camera.skip()
    camera.count(env, env.team)
    return camera


def play(camera, env, ticks):
    """Everyone stands still. Gives the last frame's arrays, and each slot's rewards."""
    rewards = np.zeros(env.slots)
    for _ in range(ticks):
        env.step(env.new_actions())
        camera.count(env, env.team)
        rewards += env.reward
    return shoot(camera, env), rewards


def barren(agents, **rules):
    env = Survival(agents=agents, populations=1, map=np.zeros((5, 5), int), **rules)
    env.reset(0)
    return env


@pytest.fixture
def spread():
    """Three agents, in episodes of 25 ticks."""
    env = EnvSource(Config(env="mpe:simple_spread")).make(1)
    env.reset(0)
    return env


def test_a_death_counts_for_the_population_that_held_the_slot(meadow):
    camera = Camera("ab", "")
    camera.count(meadow, np.array([0, 0]))
    for tick in range(1, 37):
        meadow.step(meadow.new_actions())
        camera.count(meadow, np.array([0, 0] if tick < 36 else [1, 1]))
    frame = shoot(camera, meadow)
    assert [frame[key].tolist() for key in ("tick", "ends", "living")] == [[36], [2, 0], [0, 2]]
    np.testing.assert_equal(frame["return"], [-1, np.nan])


def test_a_life_has_ended_when_its_slot_holds_another():
    env = Survival(2, agents=2, populations=2)
    env.reset(0)
    camera = watch(env, "ab")
    env.life[1:] += 100  # with no flag set, in the watched world and the other
    camera.count(env, env.team)
    frame = shoot(camera, env)
    assert (frame["ends"].tolist(), frame["living"].tolist()) == ([0, 1], [1, 1])
    assert (frame["grave_tick"].tolist(), frame["grave_cause"].tolist()) == ([-1, 1], [-1, -1])


@pytest.mark.parametrize(("agents", "tick", "lifetime"), [(25, 72, 36), (1, 512, 512 / 14)])
def test_lifetime_waits_for_50_deaths_or_512_ticks(agents, tick, lifetime):
    env = barren(agents)  # where every life takes 36 ticks
    camera = watch(env)
    assert np.isnan(play(camera, env, tick - 1)[0]["lifetime"])
    assert play(camera, env, 1)[0]["lifetime"] == pytest.approx(lifetime)


def test_lifetime_waits_for_as_many_deaths_as_there_are_agents():
    env = barren(60)
    camera = watch(env)
    for slots, is_shown in (slice(59), False), (slice(59, 60), True):
        env.life[slots] += 100
        camera.count(env, env.team)
        assert np.isfinite(shoot(camera, env)["lifetime"]) == is_shown


def test_episodes_give_means_over_finished_lives(spread):
    camera = watch(spread)
    frame, most = play(camera, spread, 24)
    np.testing.assert_equal(
        [frame[key][0] for key in ("ends", "lifetime", "return")], [0, 24, np.nan]
    )
    _, rest = play(camera, spread, 1)
    frame, _ = play(camera, spread, 20)
    assert (frame["ends"], frame["lifetime"]) == (3, 25)
    assert frame["return"] == pytest.approx((most + rest).mean())


def test_a_life_that_was_joined_halfway_is_left_out(spread):
    play(watch(spread), spread, 10)
    camera = watch(spread, joined_late=True)
    assert np.isnan(play(camera, spread, 14)[0]["lifetime"])
    frame, _ = play(camera, spread, 6)
    assert (frame["ends"], frame["lifetime"]) == (0, 5)
    frame, _ = play(camera, spread, 20)
    assert (frame["ends"], frame["lifetime"]) == (3, 25)


def test_a_grave_outlasts_the_tick_and_the_next_birth():
    env = barren(1, max_water=4)  # dry from tick 4, and ten ticks of health
    camera, life, place = watch(env), env.life[0], env.snapshot()
    frame, _ = play(camera, env, 20)
    grave = {key[6:]: array.item() for key, array in frame.items() if key.startswith("grave_")}
    assert Graves(env).causes[grave.pop("cause")] == "thirst"
    assert grave == {
        **{"life": life, "tick": 13, "age": 12, "health": 1, "food": 20, "water": 0},
        **{key: place[key][0] for key in ("row", "column")},
    }
