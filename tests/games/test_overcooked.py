"""Overcooked against JaxMARL's OvercookedV2: steps, starts and layouts."""

import collections

import jax
import numpy as np
import pytest
from jaxmarl.environments.overcooked_v2.common import Agent, Position
from jaxmarl.environments.overcooked_v2.layouts import Layout, overcooked_v2_layouts
from jaxmarl.environments.overcooked_v2.overcooked import OvercookedV2, State
from scipy import stats

import forge
from forge.check import examine
from forge.envs.source import EnvSource
from forge.games import overcooked
from forge.games.common import kitchens
from forge.play.evaluation import open_lineup

pytestmark = pytest.mark.usefixtures("hasty_jax")

CROWDED = "WW0PW1W\nBAA A X\nLAA   R\nWP2WXBW"
OPTIONS = {
    "agent_view_size": 2,
    "start_cooking_interaction": True,
    "negative_rewards": True,
    "sample_recipe_on_delivery": True,
    "indicate_successful_delivery": True,
    "op_ingredient_permutations": [0, 1, 2],
}
THEIR_KINDS = np.array([1, 4, 5, 6, 7, 9, *range(10, 20), 0])
"""By our kind of cell. The floor is -1."""


def ours(name="overcooked", worlds=1, **keywords):
    env = EnvSource(forge.Config(env=name, env_kwargs=keywords)).make(worlds)
    env.reset(0)
    return env


def original(layout, possible_recipes=None, **keywords):
    if layout not in overcooked_v2_layouts:
        layout = Layout.from_string(layout, possible_recipes)
    return OvercookedV2(layout, **keywords)


def state_of(views):
    """Our worlds as one batch of the original's states."""

    def field(name):
        return np.array([getattr(w, name) for w in views])

    cooks = {name: field("cooks")[name].astype(np.int32) for name in overcooked.COOK.names}
    grid = np.stack([THEIR_KINDS[field("cells")], field("items"), field("timers")], -1)
    return State(
        agents=Agent(
            pos=Position(x=cooks["column"], y=cooks["row"]),
            dir=cooks["facing"],
            inventory=cooks["held"],
        ),
        grid=grid.astype(np.int32),
        step=field("ticks").astype(np.int32),
        done=np.zeros(len(views), bool),
        recipe=field("recipe").astype(np.int32),
        new_correct_delivery=field("delivered"),
        ingredient_permutations=field("channels").argsort(2).astype(np.int32),
    )


def by_slot(values, env):
    stacked = np.stack([values[name] for name in env.agents], 1)
    return stacked.reshape(env.slots, *stacked.shape[2:])


def compare_steps(layout, worlds=128, ticks=60, **keywords):
    """Play both from our mid-game starts, and count what happened."""
    keywords |= {"layout": layout, "max_steps": ticks, "random_reset": True}
    env, game, rng = ours(worlds=worlds, **keywords), original(**keywords), np.random.default_rng(0)
    assert env.teams[0].observation_space.shape == game.observation_space().shape
    views, seen = [env.inspect(world) for world in range(worlds)], collections.Counter()
    for w in views[::2]:  # random play seldom brings a plate to a soup
        w.cooks["held"][0], pots = overcooked.PLATE, w.cells == kitchens.POT
        w.items[pots], w.timers[pots] = w.recipe, 3
    step, state = jax.jit(jax.vmap(game.step_env, (None, 0, 0))), state_of(views)
    soups = np.zeros(worlds)
    for tick in range(1, ticks + 1):
        actions = rng.choice(6, (worlds, len(env.agents)), p=[0.14] * 4 + [0.04, 0.4])
        given = dict(zip(env.agents, actions.T, strict=True))
        obs, after, rewards, dones, infos = jax.device_get(step(jax.random.key(tick), state, given))
        env.step([{"action": actions.ravel()}])
        rewards, shaping = by_slot(rewards, env), by_slot(infos["shaped_reward"], env)
        np.testing.assert_array_equal(env.side_reward, rewards)
        np.testing.assert_array_equal(env.shaping_reward, shaping)
        assert (env.terminated == by_slot(dones, env)).all() and not env.truncated.any()
        # Each draws the next recipe from its own generator.
        is_drawn = after.new_correct_delivery & keywords.get("sample_recipe_on_delivery", False)
        rows = np.repeat(~is_drawn, len(env.agents))
        shown = (env.obs if tick < ticks else env.final_obs)[0]["obs"]
        np.testing.assert_array_equal(shown[rows], by_slot(obs, env)[rows])
        soups += after.new_correct_delivery
        if tick < ticks:
            before, state = state, state_of(views)
            expected = after.replace(recipe=np.where(is_drawn, state.recipe, after.recipe))
            jax.tree.map(np.testing.assert_array_equal, state, expected)
            seen["new recipe"] += (state.recipe != before.recipe).sum()
            seen["cooked"] += ((before.grid[..., 2] == 1) & (before.grid[..., 0] == 5)).sum()
            seen["started"] += (state.grid[..., 2] > before.grid[..., 2] + 10).sum()
            seen["collision"] += sum(w.plans["waits"].any() for w in views)
        seen.update(f"reward {value:.0f}" for value in rewards[:: len(env.agents)])
        seen.update(f"shaping {value:.0f}" for value in shaping)
    counted = env.infos["episode/soups"][:: len(env.agents)]
    assert env.terminated.all() and (counted >= soups).all() and (counted == soups).mean() > 0.9
    return seen


ALWAYS = ["reward 20", "shaping 3", "shaping 5", "cooked", "started", "collision"]


def test_a_classic_layout_steps_as_the_original():
    seen = compare_steps("cramped_room")
    assert min(seen[event] for event in ALWAYS) >= 10, seen


def test_a_crowded_kitchen_with_every_option_steps_as_the_original():
    seen = compare_steps(CROWDED, 256, possible_recipes=[[0, 0, 0], [0, 1, 2]], **OPTIONS)
    events = [*ALWAYS, "reward -20", "reward -5", "new recipe"]
    assert min(seen[event] for event in events) >= 10, seen


def test_every_named_layout_is_the_originals():
    assert list(kitchens.NAMED) == list(overcooked_v2_layouts)
    for name, theirs in overcooked_v2_layouts.items():
        kitchen = kitchens.read_kitchen(name)
        assert THEIR_KINDS[kitchen.cells].tolist() == theirs.static_objects.tolist()
        assert [(x, y) for y, x in kitchen.starts] == theirs.agent_positions
        assert kitchen.recipes.tolist() == sorted(theirs.possible_recipes)
        assert kitchen.ingredients == theirs.num_ingredients


def figures_of(state):
    """[worlds, figures] of a batch of states."""
    cooks, grid = state.agents, np.asarray(state.grid[..., 1:])
    places = np.asarray(cooks.pos.y * 10 + cooks.pos.x)
    parts = [places, places[:, 0] - places[:, 1], cooks.dir, cooks.inventory, state.recipe, grid]
    parts += [(grid[..., 0] == 3 * overcooked.INGREDIENT) + 2 * (grid[..., 1] > 0)]
    parts += [state.ingredient_permutations @ np.array([1, 3, 9])]
    return np.hstack([np.reshape(part, (len(grid), -1)) for part in parts])


def compare_starts(layout, worlds=3000, **keywords):
    keywords |= {"layout": layout, "op_ingredient_permutations": [0, 1, 2], "max_steps": 1}
    env, keys = ours(worlds=worlds, **keywords), jax.random.split(jax.random.key(0), worlds)
    env.step(env.new_actions())  # into the second episode, which must not inherit from the first
    game = original(**keywords)
    theirs = jax.jit(jax.vmap(lambda key: game.reset(key)[1]))(keys)
    both = figures_of(state_of([env.inspect(world) for world in range(worlds)])), figures_of(theirs)
    for column, pair in enumerate(np.transpose(both, (2, 0, 1))):
        counts = (pair[..., None] == np.unique(pair)).sum(1)
        assert stats.chi2_contingency(counts).pvalue > 1e-4, column


def test_random_starts_have_the_originals_distribution():
    compare_starts("W0P1W\nBAW X\nWAWAR\nW W2W\nWWWWW", random_reset=True)


def test_plain_starts_are_empty_and_cooks_keep_to_their_rooms():
    env = ours("overcooked:cramped_room")
    assert env.inspect().cooks.tolist() == [(1, 3, 0, 0), (1, 1, 0, 0)]
    env = ours("overcooked:forced_coord", 200, random_agent_positions=True)
    state = state_of([env.inspect(world) for world in range(env.worlds)])
    assert (state.agents.pos.x == [3, 1]).all() and set(state.agents.pos.y.ravel()) == {1, 2, 3}
    assert not (state.grid[..., 1:].any() or state.agents.inventory.any())


def test_one_cook_makes_a_soup_and_the_state_follows():
    env = ours(layout=["WPW", "0AX", "WBW"], max_steps=40)
    right, down, left, up, stay, use = range(6)
    script = [left, use, up, use] * 3 + [down, use, up] + [stay] * 16 + [use, use, right, use]
    shaping, rewards = {}, {}
    for tick, action in enumerate(script + [stay] * 5, 1):
        env.step([{"action": np.array([action])}])
        shaping[tick], rewards[tick] = env.shaping_reward[0], env.side_reward[0]
        if tick == 14:
            cook, counter, pot = [1 / 3, 1 / 3, 0, 1, 0, 0, 1, 0, 0], [0] * 4, [0, 0, 1, 17 / 20]
            expected = [*cook, *counter, *pot, *counter * 3, 0, 0, 1, 14 / 40]
            np.testing.assert_allclose(env.global_state()[0], expected, rtol=1e-6)
    assert {tick: x for tick, x in shaping.items() if x} == {4: 3, 8: 3, 12: 3, 14: 3, 32: 5}
    assert {tick: x for tick, x in rewards.items() if x} == {35: 20}
    assert env.terminated.all() and env.infos["episode/soups"].tolist() == [1]


def test_it_keeps_the_contract_and_draws_what_is_held_and_cooking():
    found = examine(forge.Config(env="overcooked:cramped_room_v2"), ticks=60)
    assert (found["problems"], found["warnings"]) == ([], []) and found["global_state"]
    env = ours()
    w, pictures = env.inspect(), [env.render()]
    for array, at, value in (w.cooks["held"], 0, 1), (w.items, (0, 2), 12), (w.timers, (0, 2), 5):
        array[at] = value
        pictures.append(env.render())
    assert len({picture.tobytes() for picture in pictures}) == 4


ROWS = ["WWPWW", "OA AX", "W   W", "WWBWW"]
TEXT = "\n".join(ROWS)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + "\r\n".join(ROWS) + "\r\n",
        "\r".join(ROWS),
        "\n \n" + "".join(f"    {row} \t\n" for row in ROWS) + "  \n",
        "".join(f"\t{row}\n" for row in ROWS),
    ],
)
def test_an_own_layout_is_read_however_it_was_saved(text, tmp_path):
    (file := tmp_path / "my.kitchen.txt").write_bytes(text.encode())
    expected = Layout.from_string(TEXT, [[0, 0, 0]])
    for env in ours(f"overcooked:{file}"), ours(layout=text), ours(layout=text.splitlines()):
        w = env.inspect()
        assert THEIR_KINDS[w.cells].tolist() == expected.static_objects.tolist()
        assert (w.starts.tolist(), w.recipes.tolist()) == ([[1, 1], [1, 3]], [12])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"layout": "cramped"}, "no layout 'cramped'.*cramped_room"),
        ({"layout": 3}, "a name, a text or a list of rows"),
        ({"layout": []}, "is empty"),
        ({"layout": TEXT.replace("W   W", "W\tW")}, "a tab in line 3, column 2"),
        ({"layout": "\n" + TEXT.replace("P", "p")}, "'p' in line 2, column 3"),
        ({"layout": TEXT.replace("W   W", "W  W")}, "4 cells in line 3, but 5 in line 1"),
        ({"layout": TEXT.replace("W   W", "    W")}, "open in line 3, column 1"),
        ({"layout": TEXT.replace("WWBWW", "WABWW")}, "open in line 4, column 2"),
        ({"layout": [row + "W" * 27 for row in ROWS]}, "32 cells. The most is 31"),
        ({"layout": TEXT.replace("A", " ")}, "no agent"),
        ({"layout": TEXT.replace("P", "W")}, "no pot"),
        ({"layout": TEXT.replace("X", "W")}, "no goal"),
        ({"layout": TEXT.replace("B", "W")}, "no plates"),
        ({"layout": TEXT.replace("O", "W")}, "no ingredient"),
        ({"layout": TEXT.replace("WWP", "W1P")}, "no R or L that shows the recipe"),
        ({"layout": TEXT.replace("WWP", "R2P")}, "no ingredient 1, which the recipe"),
        ({"possible_recipes": [0, 0, 0]}, "lists of three ingredients"),
        ({"possible_recipes": [[0, 0, -1]]}, "possible_recipes must be a whole number from 0"),
        ({"op_ingredient_permutations": [0, 1]}, "from 0 to 0"),
        ({"agent_view_size": 0}, "agent_view_size must be a whole number from 1 to 15"),
        ({"observation_type": "featurized"}, "observation_type can only be 'default'"),
        ({"initial_state_buffer": 1}, "no keyword 'initial_state_buffer'"),
    ],
)
def test_a_bad_layout_or_keyword_is_explained(keywords, message):
    with pytest.raises(forge.UsageError, match=message):
        ours(**keywords)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no file"), (TEXT.encode("utf-16"), "not UTF-8"), (b"W" * 70_000, "too large")],
    ids=["missing", "utf-16", "large"],
)
def test_a_bad_file_is_explained(content, message, tmp_path):
    if content:
        (tmp_path / "kitchen.txt").write_bytes(content)
    with pytest.raises(forge.UsageError, match=message):
        ours(f"overcooked:{tmp_path}/kitchen.txt")


def test_a_named_layout_goes_before_the_keyword_with_a_warning(caplog):
    assert ours("overcooked:coord_ring", layout=ROWS).inspect().cells.shape == (5, 5)
    assert "layout in env_kwargs is ignored, since 'overcooked:coord_ring'" in caplog.text


def test_a_layout_that_is_named_later_replaces_a_runs_own(native):
    smith = native(env="overcooked", env_kwargs={"layout": ROWS, "max_steps": 9}, updates=1)
    smith.train()
    played = open_lineup(smith.run_dir, forge.Config(env="overcooked:cramped_room")).config
    assert EnvSource(played).config.env_kwargs == {"max_steps": 9}


def test_a_run_keeps_its_kitchen_when_the_file_changes_or_goes(native, tmp_path, caplog):
    def pot_of(config):
        return np.argwhere(EnvSource(config).make(1).inspect().cells == kitchens.POT).tolist()

    (file := tmp_path / "kitchen.txt").write_text(TEXT)
    with native(env=f"overcooked:{file}", horizon=4) as first:
        first.run()
    module = forge.load(first.run_dir).module
    assert not module.images and module.actor[0].in_features == 4 * 5 * 30
    file.write_text(TEXT.replace("WWP", "WPW"))
    with native(resume=first.run_dir) as resumed:
        assert pot_of(resumed.config) == [[0, 2]] and "has changed" in caplog.text
    with native(env=f"overcooked:{file}", init_from=first.run_dir) as second:
        assert pot_of(second.config) == [[0, 1]]
    file.unlink()
    with native(resume=first.run_dir) as resumed:
        resumed.run()
        assert pot_of(resumed.config) == [[0, 2]]
