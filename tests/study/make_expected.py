"""Writes rliable.json: fixed scores, and what rliable 1.2.0 makes of them.

rliable needs an older pandas than the other tests do, so run this in an environment of its own:

    pip install rliable 'pandas<3' && python tests/study/make_expected.py
"""

import json
from pathlib import Path

import numpy as np
from rliable import library, metrics

THRESHOLDS = [0.0, 0.3, 0.5, 0.8, 1.2]


def expected(runs, tasks, generator):
    """Scores are [runs, tasks], and rounded so that some tie."""
    ours = generator.normal(0.6, 0.3, (runs, tasks)).round(1 if runs < 8 else 2)
    theirs = generator.normal(0.45, 0.2, (runs + 1, tasks)).round(1 if runs < 8 else 2)

    def with_interval(statistic, scores, reps):
        values, ends = library.get_interval_estimates({"": scores}, statistic, reps=reps)
        return [values[""].tolist(), *ends[""].ravel().tolist()]

    shares, bands = library.create_performance_profile({"": ours}, THRESHOLDS, reps=10_000)
    return {
        "ours": ours.tolist(),
        "theirs": theirs.tolist(),
        "thresholds": THRESHOLDS,
        "iqm": with_interval(metrics.aggregate_iqm, ours, 10_000),
        "mean": with_interval(metrics.aggregate_mean, ours, 10_000),
        "improvement": with_interval(metrics.probability_of_improvement, [ours, theirs], 2000),
        "profile": [shares[""].tolist(), *bands[""].tolist()],
    }


if __name__ == "__main__":
    np.random.seed(0)  # rliable draws from the global generator
    generator = np.random.default_rng(0)
    cases = [expected(*shape, generator) for shape in ((5, 1), (7, 3), (10, 4))]
    lines = ",\n".join(map(json.dumps, cases))
    Path(__file__).with_name("rliable.json").write_text(f"[\n{lines}\n]\n")
