import gymnasium
import numpy as np
import pytest

from forge import Config, UsageError, report
from forge.envs import pictures
from forge.envs.survival import Survival
from forge.envs.survival.picture import training_pictures
from forge.runs.metrics import read_metrics
from forge.study.maps import draw_maps
from forge.study.reporting import Reporter
from forge.study.survey import Survey, alone, can_place_neighbour, with_neighbour


def place(env, *tiles):
    state = env.get_state(0)
    state["agents"][:, 4:6] = tiles
    env.set_state(0, state)


def test_every_figure_is_written(run, tmp_path):
    assert report.main([run, "--out", str(tmp_path), "--ticks", "10"]) == 0
    maps = ["attacks", "exploration", "neighbour", "niches", "value"]
    assert sorted(file.stem for file in tmp_path.iterdir()) == [
        *("curves", *(f"duel-{kind}" for kind in maps))
    ]


class Harsh(Survival):
    def __init__(self, worlds=1, **settings):
        super().__init__(worlds, max_food=12, size=16, border=2, **settings)


def test_a_subclass_gets_the_same_maps_and_a_lost_world_its_curves(train, tmp_path, caplog):
    harsh = train(tmp_path / "harsh", env=Harsh, agents=8, populations=2)
    lost = train(tmp_path / "lost", env=lambda: gymnasium.make("CartPole-v1"))
    with caplog.at_level("INFO"):
        report.main([lost, harsh, "--out", str(tmp_path / "out"), "--ticks", "10", "--agents", "6"])
    maps = [f"harsh-{kind}" for kind in ("exploration", "neighbour", "niches", "value")]
    assert sorted(file.stem for file in (tmp_path / "out").iterdir()) == ["curves", *maps]
    assert "lost gets no maps: its world cannot be made here" in caplog.text


def test_a_missing_run_is_named_before_anything_is_written(run, tmp_path):
    with pytest.raises(UsageError, match="There is no run"):
        report.main([run, str(tmp_path / "absent"), "--out", str(tmp_path / "out")])
    assert list(tmp_path.iterdir()) == []


def test_named_runs_get_their_curves_and_no_comparison(train, tmp_path):
    runs = [train(tmp_path / str(seed), env="gym:CartPole-v1", seed=seed) for seed in (0, 1)]
    report.main([*runs, "--out", str(tmp_path / "out")])
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["curves.png"]


def test_friend_and_stranger_get_a_row_each_only_where_they_differ(run, train, tmp_path):
    peaceful = train(tmp_path / "peaceful", env_kwargs={"size": 16, "border": 2})
    for folder, rows in (run, 2), (peaceful, 1):
        drawn = dict(draw_maps(folder, "name", Config(), ticks=2, seed=0))
        assert sum(bool(panel.images) for panel in drawn["neighbour"].axes) == 2 * rows
        bars = [panel for one in drawn.values() for panel in one.axes if not panel.images]
        assert all(bar.get_ylabel() for bar in bars)


def test_each_figure_can_be_read_alone(run, train, tmp_path):
    rules = {"size": 16, "border": 2, "immunity": 0}
    other = train(tmp_path / "other", combat=True, env_kwargs=rules, seed=1)
    _, curves = next(Reporter([run, other], None, "agent_steps").files(Config(), 2, 0))
    assert all(panel.get_xlabel() and panel.get_ylabel() for panel in curves.axes)
    assert curves.get_suptitle() == "Learning curves in survival"
    assert curves.axes[0].get_ylabel() == "score (lifetime in steps)"
    assert "bands 95% bootstrap intervals" in curves.get_supxlabel()
    for kind, figure in draw_maps(run, "name", Config(), ticks=2, seed=0):
        maps = [panel for panel in figure.axes if panel.images]
        assert maps[0].get_ylabel() and maps[-1].get_xlabel(), kind
        assert figure.get_suptitle() and figure.get_supxlabel(), kind


def test_the_curve_of_partners_is_their_sides_return(train, tmp_path):
    run = train(tmp_path / "run", env="mpe:simple_spread", hidden=8, optimizer="adam")
    _, curves = next(Reporter([run], None, "agent_steps").files(Config(), 2, 0))
    assert curves.axes[0].get_ylabel() == "the side's return per episode"
    assert curves.axes[0].lines[0].get_ydata()[-1] == pytest.approx(
        read_metrics(run)[-1]["team_return"], rel=0.5
    )


def test_an_attack_is_counted_where_it_was_aimed(meadow):
    place(meadow, (1, 1), (2, 3))
    survey = Survey(2, meadow.snapshot()["tiles"], reach=3)
    survey.add(meadow.snapshot(), meadow.team, np.array([1, 4.0]))
    meadow.step([{"action": np.array([[0, 2, 0], [1, 0, 0]])}])  # ranged, at one who goes north
    survey.add(meadow.snapshot(), meadow.team, np.array([2, np.nan]))
    assert np.argwhere(survey.attacks).tolist() == [[1, 3 + 1, 3 + 2]]
    assert np.argwhere(survey.visits).tolist() == [[0, 1, 1], [1, 1, 3], [1, 2, 3]]
    np.testing.assert_equal(survey.mean_value[[1, 2, 1], [1, 3, 3]], [1.5, 4, np.nan])


def test_a_made_up_neighbour_looks_like_a_real_one(meadow):
    place(meadow, (1, 1), (2, 3))
    real = {key: array[:1] for key, array in meadow.obs[0].items()}
    assert can_place_neighbour(real) and not can_place_neighbour({"tiles": real["tiles"]})
    assert not can_place_neighbour(real | {"own": np.tile(real["own"], 2)})
    made_up = with_neighbour(alone(real), ally=False)
    for key, array in real.items():
        np.testing.assert_equal(made_up[key][(7 + 1) * 15 + 7 + 2], array[0])


def test_training_pictures_show_only_the_visits_since_the_last(meadow):
    for tile in (1, 1), (2, 3):
        place(meadow, tile, tile)
        meadow.step(meadow.new_actions())
        stills = training_pictures(meadow)
        hottest = (stills["exploration"][::6, ::6] == pictures.rgb(pictures.HEAT)[-1]).all(-1)
        assert np.argwhere(hottest).tolist() == [list(tile)]
    assert {(p.shape, p.dtype.name) for p in stills.values()} == {((30, 30, 3), "uint8")}


class Pole(Config):
    env = "gym:CartPole-v1"


def test_a_report_with_nothing_to_draw_is_refused():
    with pytest.raises(UsageError, match="Name a RUN"):
        report.main(["random", "--config", f"{__name__}:Pole"])
