import numpy as np
import pytest

from forge import Config, UsageError, report
from forge.runs import checkpoints
from forge.show.neighbour import alone, with_neighbour
from forge.show.reporting import over_seeds
from forge.view import figures, palette
from forge.view.pictures import training_pictures
from forge.view.survey import Survey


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


def test_a_missing_run_is_named_before_anything_is_written(run, tmp_path):
    with pytest.raises(UsageError, match="There is no run"):
        report.main([run, str(tmp_path / "absent"), "--out", str(tmp_path / "out")])
    assert list(tmp_path.iterdir()) == []


def test_only_seeds_share_a_band(train, tmp_path):
    changes = {"a": {}, "b": {"seed": 1}, "c": {"lr": 0.1}}
    runs = [train(tmp_path / name, env="gym:CartPole-v1", **c) for name, c in changes.items()]
    groups = over_seeds([checkpoints.find(run) for run in runs])
    assert {label: len(group) for label, group in groups.items()} == {"a and 1 more": 2, "c": 1}
    report.main([*runs, "--out", str(tmp_path / "out")])
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["curves.png"]


def test_a_band_covers_the_steps_that_all_runs_reached():
    curves = [(10, 1), (20, None), (30, 3), (40, 9)], [(20, 4), (30, 8)]
    runs = [[{"agent_steps": x, "score": y} for x, y in curve] for curve in curves]
    steps, values = figures.band(runs, "score")
    assert (steps.tolist(), values.tolist()) == ([20, 30], [[2, 3], [4, 8]])
    assert figures.band(runs, "entropy")[0].size == 0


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
    made_up = with_neighbour(alone(real), ally=False)
    for key, array in real.items():
        np.testing.assert_equal(made_up[key][(7 + 1) * 15 + 7 + 2], array[0])


def test_training_pictures_show_only_the_visits_since_the_last(meadow):
    for tile in (1, 1), (2, 3):
        place(meadow, tile, tile)
        meadow.step(meadow.new_actions())
        pictures = training_pictures(meadow)
        hottest = (pictures["exploration"][::6, ::6] == palette.rgb(palette.HEAT)[-1]).all(-1)
        assert np.argwhere(hottest).tolist() == [list(tile)]
    assert {(p.shape, p.dtype.name) for p in pictures.values()} == {((30, 30, 3), "uint8")}


class Pole(Config):
    env = "gym:CartPole-v1"


def test_a_report_with_nothing_to_draw_is_refused():
    with pytest.raises(UsageError, match="Name a RUN"):
        report.main(["random", "--config", f"{__name__}:Pole"])
