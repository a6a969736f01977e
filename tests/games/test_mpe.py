"""The compiled particle games against mpe2: steps, starts, teams and names."""

import collections
import importlib

import numpy as np
import pytest

import forge
from forge.check import examine
from forge.games import mpe
from forge.play.evaluation import evaluate, open_lineup
from tests.games.comparing import assert_alike, ours

ORIGINALS = {
    "spread": "simple_spread_v4",
    "speaker_listener": "simple_speaker_listener_v4",
    "reference": "simple_reference_v3",
    "tag": "simple_tag_v4",
    "adversary": "simple_adversary_v3",
}
CONTINUOUS = {"continuous_actions": True}
CASES = [
    *((name, {}) for name in ORIGINALS),
    ("spread", CONTINUOUS | {"N": 6, "local_ratio": 0.2}),
    ("speaker_listener", CONTINUOUS | {"max_cycles": 7}),
    ("reference", CONTINUOUS | {"local_ratio": 0.2}),
    ("tag", CONTINUOUS | {"num_good": 3, "num_adversaries": 2, "num_obstacles": 4}),
    ("tag", {"num_adversaries": 1, "num_obstacles": 0, "max_cycles": 50}),
    ("adversary", CONTINUOUS | {"N": 4}),
]


def original(name, **keywords):
    return importlib.import_module(f"mpe2.{ORIGINALS[name]}").parallel_env(**keywords)


def goals_of(name, world):
    if name == "adversary":
        return [world.landmarks.index(world.agents[0].goal_a)]
    knowing = {"speaker_listener": [0], "reference": [1, 0]}.get(name, [])
    return [world.landmarks.index(world.agents[one].goal_b) for one in knowing]


def copy_start(name, world, env):
    """Speeds and messages are left to our own reset."""
    w = env.inspect()
    w.places[:] = [agent.state.p_pos for agent in world.agents]
    w.landmarks[:] = np.reshape([one.state.p_pos for one in world.landmarks], (-1, 2))
    if goals := goals_of(name, world):
        w.goals[:] = goals
    env.set_state(0, env.get_state(0))


def assert_seen(env, tables, state, obs):
    seen = np.concatenate([tables[team]["obs"][slot] for slot, team in enumerate(env.team)])
    wanted = np.concatenate([obs[agent] for agent in env.agents])
    np.testing.assert_allclose([seen, state[0]], [wanted, wanted], atol=1e-5)


def tag_events(env):
    """What goes on in a game of tag, from its places and speeds."""
    w = env.inspect()
    prey, gaps = w.team == 1, np.linalg.norm(w.places[:, None] - w.places, axis=2)
    out, speeds = np.abs(w.places[prey]), np.linalg.norm(w.speeds, axis=1)
    return {
        "catch": (gaps[prey][:, ~prey] < 0.125).any(),
        "near the edge": ((out > 0.9) & (out < 1)).any(),
        "outside": ((out > 1) & (out < 2)).any(),
        "far outside": (out > 2.2).any(),
        "fastest prey": np.isclose(speeds[prey], 1.3).any(),
        "fastest adversary": np.isclose(speeds[~prey], 1).any(),
        "obstacle": not w.landmarks.size
        or (np.linalg.norm(w.places[:, None] - w.landmarks, axis=2) < 0.25).any(),
    }


def chase(env, actions, flees):
    """Random play seldom catches or strays, so steer the first adversary and the last prey."""
    w = env.inspect()
    gap = w.places[-1] - w.places[0]
    axis = np.abs(gap).argmax()
    slot, push = (-1, 1) if flees else (0, 1 + 2 * axis + (gap[axis] > 0))
    actions[slot] = np.eye(5, dtype=np.float32)[push] if np.ndim(actions[slot]) else push


@pytest.mark.parametrize(("name", "keywords"), CASES)
def test_a_game_steps_as_the_original(name, keywords, monkeypatch):
    if "continuous_actions" in keywords and name != "spread":
        monkeypatch.setenv("FORGE_COMPILE", "0")  # each would take seconds to compile
    env, game = ours(f"mpe:{name}", **keywords), original(name, **keywords)
    spaces = [game.action_space(agent) for agent in env.agents]
    for seed, space in enumerate(spaces):
        space.seed(seed)
    over, episodes, events = True, 0, collections.Counter()
    for _ in range(500 if keywords else 1000):
        if over:
            obs, _ = game.reset(seed=(episodes := episodes + 1))
            copy_start(name, game.unwrapped.world, env)
            assert_seen(env, env.obs, env.global_state(), obs)
        actions, tables = [space.sample() for space in spaces], env.new_actions()
        if name == "tag":
            chase(env, actions, flees=episodes % 3 == 0)
        for slot, action in enumerate(actions):
            tables[env.team[slot]]["action"][slot] = action
        env.step(tables)
        obs, *results, _ = game.step(dict(zip(env.agents, actions, strict=True)))
        rewards, terminated, truncated = ([one[agent] for agent in env.agents] for one in results)
        np.testing.assert_allclose(env.reward, rewards, rtol=1e-5, atol=1e-5)
        assert (env.terminated.tolist(), env.truncated.tolist()) == (terminated, truncated)
        over = all(truncated)
        assert_seen(env, env.final_obs if over else env.obs, env.final_global_state(), obs)
        if name == "spread":
            events["collision"] += np.ptp(env.reward) > 0
        elif name == "tag":
            events.update({event: int(happens) for event, happens in tag_events(env).items()})
    assert episodes >= 10 and min(events.values(), default=5) >= 5, events


@pytest.mark.parametrize(("name", "keywords"), CASES)
def test_a_game_has_the_teams_sides_and_state_of_the_original(name, keywords, monkeypatch):
    monkeypatch.setenv("FORGE_COMPILE", "0")
    env = ours(f"mpe:{name}", **keywords)
    theirs = ours(f"pettingzoo:mpe2/{ORIGINALS[name]}", **keywords)
    assert env.teams == theirs.teams and env.side_of.tolist() == theirs.side_of.tolist()
    assert env.side_of.max() == (name in ("tag", "adversary"))
    in_a_row = [theirs.obs[team]["obs"][slot] for slot, team in enumerate(theirs.team)]
    assert theirs.global_state()[0].tolist() == np.concatenate(in_a_row).tolist()
    assert env.global_state().shape == theirs.global_state().shape


@pytest.mark.parametrize("name", ORIGINALS)
def test_a_game_starts_as_the_original(name):
    env, game, rows = ours(f"mpe:{name}", 1000, max_cycles=1), original(name), ([], [])
    env.step(env.new_actions())  # into the second episode, which must keep nothing of the first
    for world, state in enumerate(env.global_state()):
        game.reset(seed=world)
        w, theirs = env.inspect(world), game.unwrapped.world
        goals = w.goals if env.goals else []
        rows[0].append([*state, *w.places.ravel(), *w.landmarks.ravel(), *goals, np.sum(goals)])
        goals, places = goals_of(name, theirs), [one.state.p_pos for one in theirs.entities]
        rows[1].append([*game.state(), *np.ravel(places), *goals, np.sum(goals)])
    assert_alike(*map(np.array, rows))


@pytest.mark.parametrize("name", ORIGINALS)
def test_a_game_keeps_the_contract_and_draws_its_teams(name):
    found = examine(forge.Config(env=f"mpe:{name}"), ticks=60)
    assert (found["problems"], found["warnings"]) == ([], []) and found["global_state"]
    env = ours(f"mpe:{name}", 2)
    picture = env.render(0)
    assert picture.dtype == np.uint8 and (picture != env.render(1)).any()
    scene = env.scene(0)
    assert list(scene.agents) == list(range(len(env.agents)))
    assert [len(env.action_names(slot)) for slot in scene.agents] == [
        env.action_layouts[team].logits for team in env.team[: len(env.agents)]
    ]


def test_a_line_leads_from_each_agent_to_its_goal():
    env = ours("mpe:reference")
    w = env.inspect()
    w.places[:], w.landmarks[:], w.goals[:] = [(0, 1), (0, -1)], [(-1, 0), (0, 0), (1, 0)], (2, 0)
    ways = {line.start: line.end for line in env.scene().lines}
    assert ways == {(2.5, 8.5): (8.5, 14.5), (14.5, 8.5): (8.5, 2.5)}


def test_a_run_is_scored_in_the_original(native):
    smith = native(env="mpe:speaker_listener", algorithm="mappo", envs=4, updates=1)
    smith.train()
    assert smith.config.sides is None  # so the original's side is that of its own tuned settings
    there = forge.Config(env="pettingzoo:mpe2/simple_speaker_listener_v4")
    result = evaluate(open_lineup(smith.run_dir, there), episodes=2)
    assert result["episode_length"] == 25
    assert result["side/all/return"] == pytest.approx(result["team_return"])


@pytest.mark.parametrize(("name", "full"), ORIGINALS.items())
def test_a_game_has_a_short_name_and_the_originals(name, full):
    names = name, f"simple_{name}", full, full.upper().replace("_", "-")
    (game,) = {mpe.read_name(one).func for one in names}
    assert game.__name__.lower() == f"simple{name}".replace("_", "")


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("simple_push", {}, "mpe:simple_tag, .* pettingzoo:mpe2/NAME"),
        ("simple_tag_v2", {}, "Unknown environment"),
        ("tag", {"curriculum": True}, "takes no keyword 'curriculum'"),
        ("tag", {"num_good": 0}, "num_good must be a whole number from 1"),
        ("reference", {"local_ratio": 2}, "local_ratio must be"),
    ],
)
def test_a_bad_name_or_keyword_is_explained(name, keywords, message):
    with pytest.raises(forge.UsageError, match=message):
        ours(f"mpe:{name}", **keywords)
