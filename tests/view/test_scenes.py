"""Scenes, their painter, and what the built-in games say of themselves."""

import numpy as np
import pytest

from forge import Bar, Config, Env, EnvError, Look, Scene
from forge.envs.scenes.painter import paint
from forge.envs.showing import action_names_of, scene_of
from forge.envs.source import EnvSource
from forge.envs.survival import Survival

RED, BLUE, WHITE, ORANGE = (255, 0, 0), (0, 0, 255), (255, 255, 255), (230, 159, 0)


def painted(scene):
    return paint(scene.settle(np.zeros(1, int)), 40)


def colours(picture, *pixels):
    return [tuple(picture[pixel].tolist()) for pixel in pixels]


def made(name, **keywords):
    env = EnvSource(Config(env=name, env_kwargs=keywords)).make(1)
    env.reset(0)
    return env


def names(marks):
    return [mark.look.name for mark in marks]


def test_like_tiles_merge_and_their_outer_corners_are_round():
    looks = [Look("", "#ffffff"), Look("", "#0000ff", "pool")]
    picture = painted(Scene(3, 4).tiles(np.pad([[1, 1]], 1), looks))
    assert picture.shape == (120, 160, 3)
    assert colours(picture, (41, 41), (41, 79), (41, 80), (60, 60)) == [WHITE, BLUE, BLUE, BLUE]


def test_agents_cover_things_and_carry_theirs_and_bars_show_their_share():
    scene = Scene(2, 3, background="#ffffff")
    scene.agent(0, 1, 1, Look(shape="dot", size=1), bars=[Bar("", 1, 4, "#ff0000")])
    scene.thing(Look("", "#ff0000", "flat", 1), 1, 1)
    scene.thing(Look("", "#0000ff", "dot"), 0, 1, on=0)
    scene.thing(Look(), -5, 90)
    picture = painted(scene)
    assert colours(picture, (60, 60), (78, 41), (60, 100), (20, 20)) == [ORANGE, RED, BLUE, WHITE]
    assert np.flatnonzero((picture[32] == RED).all(1)).tolist() == list(range(40, 50))


def test_a_bar_in_the_first_row_shows_and_a_label_covers_no_eyes():
    scene = Scene(1, 1, background="#ffffff")
    scene.agent(0, 0, 0, label=1, bars=[Bar("", 1, 2, "#ff0000")])
    assert np.flatnonzero((painted(scene)[2] == RED).all(1)).tolist() == list(range(2, 20))
    assert scene.agents[0].look.shape == "circle"


def test_a_shape_is_turned_to_where_it_faces():
    for facing, tip, tail in ((0, 1), (20, 30), (20, 6)), ((1, 0), (30, 20), (6, 20)):
        scene = Scene(1, 1, background="#ffffff")
        scene.thing(Look("", "#ff0000", "arrow", 1), 0, 0, facing=facing)
        assert colours(painted(scene), tip, tail) == [RED, WHITE]


def test_lines_have_gaps_and_labels_have_letters():
    scene = Scene(2, 3, background="#ffffff")
    scene.line(Look("", "#ff0000", "dashed", 0.1), (0, 0), (0, 2))
    scene.thing(Look("", "#0000ff", "flat", 1), 1, 0, label="t")
    picture = painted(scene)
    assert colours(picture, (20, 24), (20, 33), (20, 42), (26, 24)) == [RED, WHITE, RED, WHITE]
    letter = (picture[54:68:3, 17:25:3] == WHITE).all(2)
    assert letter.astype(int).tolist() == [[1, 1, 1], *[[0, 1, 0]] * 4]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda scene: Look(colour="red"), "as in '#e69f00'"),
        (lambda scene: Look(shape="cirle"), "Did you mean 'circle'"),
        (lambda scene: Scene(2.5, 1), "whole numbers"),
        (lambda scene: scene.tiles([[0, 1]], [Look()]), "a look for each number"),
        (lambda scene: scene.tiles([[0], [0]], [Look()]), r"whole numbers \[1, 2\]"),
        (lambda scene: scene.thing("berry", 0, 0), "takes a forge.Look"),
        (lambda scene: scene.thing(Look(), np.nan, 0), "two finite numbers"),
        (lambda scene: scene.thing(Look(), 0, 0, facing=3), "A facing in a Scene"),
        (lambda scene: scene.line(Look(), 0, (1, 2, 3)), "two finite numbers"),
        (lambda scene: scene.line(Look(), (0, 0), 7), "has agent 7"),
        (lambda scene: scene.agent(0, 0, 0, bars=[Bar("", None, 1)]), "a finite value"),
        (lambda scene: scene.count("hits", [np.nan]), "a finite number for each agent"),
        (lambda scene: setattr(scene, "focus", (1, 2)), "top, left, bottom, right"),
        (lambda scene: Look(size="big"), "a size above 0"),
        (lambda scene: Scene(10**6, 1), "at most 10,000 cells"),
        (lambda scene: (bare := Scene()).agent(0, 0, 0) or painted(bare), "no cells"),
        (lambda scene: scene.thing(Look(), 0, 0, on=0), "Add that first"),
        (lambda scene: scene.line(Look(shape="star"), 0, 0), "Use solid, dashed"),
        (lambda scene: scene.agent(0, 0, 0, bars=[Bar("", 1, 0)]), "above 0"),
        (lambda scene: scene.agent(1, 0, 0), "has agent 1"),
        (lambda scene: scene.count("hits", [1, 2]), "number for each agent"),
        (lambda scene: setattr(scene, "focus", (0, 0, 1, 3)), "focus must lie within"),
    ],
)
def test_a_mistake_in_a_scene_is_named(mistake, message):
    with pytest.raises(EnvError, match=message):
        mistake(scene := Scene(1, 2))
        painted(scene)


def test_a_copy_of_survival_without_a_scene_gets_the_originals(meadow):
    class Copy(Survival):
        scene, action_names = Env.scene, None

    copy = Copy(agents=2, populations=2, combat=True, map=np.zeros((5, 5), int))
    copy.reset(0)
    assert scene_of(copy).agents == meadow.scene().agents
    assert action_names_of(copy, 0) == meadow.action_names(0)


def test_the_examples_show_their_berries_and_their_salt():
    env = made("projekt/berries.py:Berries")
    w, scene = env.inspect(), env.scene()
    assert (
        np.array([look.name for look in scene.kinds])[scene.grid] == "berry"
    ).sum() == w.berries.sum()
    assert scene.agents[3].place == (w.row[3], w.column[3])
    env = made("projekt/salt.py:Salty", size=24, border=2)
    scene = env.scene()
    assert [mark.place for mark in scene.things] == list(
        map(tuple, np.argwhere(env.inspect().licks))
    )
    assert scene.agents[0].bars[-1][:3] == ("salt", 64, 64)


def test_smax_shows_health_and_only_the_shots_that_were_fired():
    env = made("smax:3m", enemy_shoots=False)
    units, shots = env.inspect().units, []
    for _ in range(6):
        units["x"], units["y"] = [10, 4, 4, 14, 28, 28], [16, 4, 28, 16, 4, 28]
        before = units["health"][3]
        env.step([{"action": np.array([5, 4, 4])}])
        scene = env.scene()
        shots.append(len(scene.lines))
        assert shots[-1] == (units["health"][3] < before)
        assert scene.things[0].bars[0][:3] == ("health", units["health"][3], 45)
        if not shots[-1]:
            break
    assert shots[0] == 1 and shots[-1] == 0
    assert env.action_names(0)[4:] == ["stop", "attack 0", "attack 1", "attack 2"]


def test_overcooked_shows_what_is_held_and_cooking_and_the_recipe():
    env = made("overcooked:cramped_room")
    w = env.inspect()
    w.cooks["held"], w.items[0, 2], w.timers[0, 2] = (4, 15), 12, 5
    scene = env.scene()
    assert [names(cook.carried) for cook in scene.agents.values()] == [
        ["onion"],
        ["plate", "soup", *["onion"] * 3],
    ]
    pot, *inside, timer = scene.things[:5]
    assert (pot.bars[0][1:3], names(inside), timer.label) == ((15, 20), ["onion"] * 3, "5")
    assert scene.texts == [("Recipe: 3 x onion. Soups served: 0.", None)]


def test_a_warehouse_shows_each_shelf_once():
    env = made("rware:tiny-2ag")
    w = env.inspect()
    w.robots[0].row, w.robots[0].column = np.argwhere(w.shelves == 2)[0].tolist()
    w.robots[0].carries = 1
    scene = env.scene()
    assert names(scene.agents[0].carried) == ["carried"]
    assert (len(scene.things), names(scene.things).count("requested")) == (31, 1)


def test_openspiel_has_its_own_names_and_hides_what_a_player_cannot_know():
    pytest.importorskip("pyspiel")
    env = made("openspiel:tic_tac_toe")
    env.step([{"action": np.array([5, 0])}])
    assert env.action_names(1)[4:7] == ["o(1,1)", "", "o(2,0)"]
    assert [(mark.look.name, mark.place) for mark in env.scene().things] == [("x", (1, 2))]
    cards = made("openspiel:kuhn_poker").scene().texts
    assert [(len(card), to) for card, to in cards] == [(1, 0), (1, 1)]
