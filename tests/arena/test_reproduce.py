import functools
import json

import numpy as np
import pytest

from experiments.reproduce import __main__ as script
from experiments.reproduce import stages
from experiments.reproduce.__main__ import main
from experiments.reproduce.plan import stages_of
from experiments.reproduce.stages import covered, overlap
from forge.errors import UsageError
from forge.play import counting
from forge.survival_layout import FOREST, GRASS, LAVA, WATER


def test_overlap_is_the_share_of_time_spent_alike():
    visits = np.zeros((1, 2, 10, 10), np.uint32)
    visits[0, 0, 0, 0], visits[0, 1, 9, 9] = 7, 3
    assert overlap(visits) == 0
    visits[0, 1, 4, 4] = 1  # the first group's patch
    assert overlap(visits) == 0.25


def test_coverage_counts_walkable_tiles_once():
    tiles = np.array([[[GRASS, FOREST, WATER, LAVA]]])
    assert covered(np.array([[[[5, 0, 0, 1]], [[2, 0, 0, 0]]]]), tiles) == 0.5


def test_the_findings_share_their_runs():
    trained = [str(stage.arms[0]) for stage in stages_of(0) if stage.kind == "train"]
    assert sorted(trained) == ["128x1", "128x8", "16x1", "1x1", "32x2", "64x4", "8x1"]


def test_a_folder_keeps_to_one_budget(tmp_path):
    (tmp_path / "flags.txt").write_text("--steps 5 --slots 2048 --worlds 8 --ticks 1000\n")
    with pytest.raises(UsageError, match="started with --steps 5 "):
        main(["--out", str(tmp_path), "--steps", "6"])


def warm_up_briefly():
    """In the study's worker, whose 38 matches would spend most of their ticks on it."""
    counting.WARM_UP = stages.WARM_UP = 30


def test_a_tiny_study_runs_to_its_tables_and_repeats_nothing(tmp_path, monkeypatch):
    pool = functools.partial(script.ProcessPoolExecutor, initializer=warm_up_briefly)
    monkeypatch.setattr(script, "ProcessPoolExecutor", pool)
    budget = "--steps 1 --slots 128 --seeds 1 --worlds 2 --ticks 20 --cores 1"
    flags = ["--out", str(tmp_path), *budget.split()]
    assert main(flags) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results["merges"]) == 6 * 4 and len(list(tmp_path.glob("*.png"))) == 3
    coverage = [row["own_crowd"][0] for row in results["coverage"]]
    assert 0 < coverage[0] < coverage[1] < coverage[2] < 1
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("seed0/*.json")}
    assert main(flags) == 0
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
