import functools
import json
from pathlib import Path

import numpy as np
import pytest

from forge.study import statistics
from forge.study.results import final_value
from forge.study.statistics import band, estimate

CASES = json.loads(Path(__file__).with_name("rliable.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(np.shape(case["ours"])))
@pytest.mark.parametrize("name", ["iqm", "mean", "improvement", "profile"])
def test_values_and_intervals_are_rliables(case, name):
    ours, theirs = (list(np.array(case[side]).T) for side in ("ours", "theirs"))
    statistic, samples = getattr(statistics, name), [ours, theirs][: 1 + (name == "improvement")]
    # The two draw other resamples. A profile's ends also move in steps of one run.
    noise = 0.05 * np.max(np.subtract(case[name][2], case[name][1]))
    if name == "profile":
        statistic = functools.partial(statistic, thresholds=np.array(case["thresholds"]))
        noise = 1.01 / np.size(ours)
    value, *ends = estimate(statistic, *samples, resamples=10_000)
    np.testing.assert_allclose(value, case[name][0], rtol=1e-12)
    np.testing.assert_allclose(ends, case[name][1:], atol=noise)


def test_a_task_with_more_runs_counts_no_more():
    scores = [np.zeros(2), np.ones(6)]
    assert statistics.iqm(scores) == pytest.approx(0.5) == statistics.mean(scores)
    assert statistics.profile(scores, np.array([0.5])) == [0.5]


def test_each_point_of_a_curve_is_estimated_as_it_would_be_alone():
    tasks = list(np.random.default_rng(0).normal(size=(2, 3, 5)))  # [points, runs] each
    together = np.array(estimate(statistics.iqm, tasks))
    alone = [estimate(statistics.iqm, [task[point] for task in tasks]) for point in range(3)]
    np.testing.assert_allclose(together.T, alone)


def test_one_run_has_no_interval():
    np.testing.assert_equal(tuple(estimate(statistics.iqm, [np.array([3.0])])), (3, np.nan, np.nan))


def test_a_band_covers_the_steps_that_all_runs_reached():
    places, values = band([np.array([[10, 30, 40], [1, 3, 9]]), np.array([[20, 30], [4, 8]])])
    assert (places.tolist(), values.tolist()) == ([20, 30], [[2, 4], [3, 8]])
    assert band([np.empty((2, 0))])[0].size == 0


def test_a_long_curve_is_averaged_and_a_run_is_judged_by_its_last_tenth():
    steps = np.arange(1001.0)
    places, values = band([np.stack([steps, steps % 2])])
    assert len(places) == 100 and (values == 0.5).all()
    assert (final_value([1, 2, 90, 95, 100], [0, 0, 0, 4, 5]), final_value([], [])) == (4.5, None)
