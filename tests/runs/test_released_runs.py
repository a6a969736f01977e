"""Runs that a release saved load, evaluate and resume as they did there.

tests/fixtures/make.py and make_later.py made them, and the expected values, with those releases.
"""

import json
import logging
import pkgutil
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy

from forge import Config, Native, UsageError, load
from forge.experience import cohorts
from forge.models import GeneralPolicy
from forge.runs import checkpoints, history, migrations
from tests.fixtures import measure, researchers, users
from tests.fixtures.measure import FIXTURES

RUNS = measure.RUNS | measure.LATER_RUNS
EPISODIC = ("es", "box-actions", "turn-based", "own-classes")
WAITS = {"box-actions": 2, "rware": 2, "own-classes": 1, "optimizer": 1, "lbf": 1}
"""The updates after a resume in which the first episodes to begin are still under way."""
each_run = pytest.mark.parametrize("name", RUNS)


def expected(name):
    return json.loads((FIXTURES / "expected" / f"{name}.json").read_text())


def still_right(name, figures):
    """Where lives end in episodes, the release's lifetime was wrong: it was steps per death."""
    return without(figures, "lifetime") if name in EPISODIC else figures


def without(figures, *names):
    return {key: value for key, value in figures.items() if key.split("/")[-1] not in names}


def copy_of(name, tmp_path):
    return shutil.copytree(RUNS[name][0], tmp_path / name)


def assert_holds(found, wanted):
    """Later releases may add figures. Another CPU rounds differently."""
    for key, value in wanted.items():
        close = None if value is None else pytest.approx(value, rel=1e-3, abs=1e-4)
        assert found[key] == close, key


@each_run
def test_it_loads_to_the_same_weights_and_answers(name):
    (folder, populations), wanted = RUNS[name], expected(name)
    assert measure.digest(measure.weights(folder, populations)) == wanted["weights"]
    answers = measure.answers(load(folder, populations[-1]), json.loads(wanted["observation"]))
    assert answers == pytest.approx(wanted["answers"], rel=1e-4, abs=1e-5)


@each_run
def test_it_evaluates_to_the_same_figures(name):
    assert_holds(measure.evaluation(RUNS[name][0]), still_right(name, expected(name)["evaluation"]))


@each_run
def test_it_resumes_exactly_and_goes_on_in_format_2(name, tmp_path, caplog):
    folder, populations = copy_of(name, tmp_path), RUNS[name][1]
    before = measure.weights(folder, populations)
    metrics = released = expected(name)["metrics"]
    # The release counted episodes as they ended, so the means over them start anew.
    if not any(key.startswith("info/death/") for key in metrics):
        means = "lifetime", "return", "score", "team_return", "episode_length"
        metrics = {key: one for key, one in without(metrics, *means).items() if "info/" not in key}
    with caplog.at_level(logging.WARNING, "forge"):
        found = measure.resume(folder)
    assert_holds(found, metrics)
    assert not [text for text in caplog.messages if "inexact" in text or "only a record" in text]

    moved = safetensors.numpy.load_file(FIXTURES / "expected" / f"{name}.safetensors")
    after, wanted = measure.weights(folder, populations), before | moved
    assert moved and after.keys() == wanted.keys()
    for key, array in after.items():
        np.testing.assert_allclose(array, wanted[key], atol=5e-5, err_msg=key)

    latest = checkpoints.find(folder)
    manifest = json.loads((latest.path / checkpoints.MANIFEST).read_text())
    assert manifest["format"] == 2
    assert not re.search(r"forge\.(trinity|training|play|learn|config)\b", json.dumps(manifest))

    later = [measure.resume(folder) for _ in range(WAITS.get(name, 1))]
    assert later[0]["update"] == latest.update + 1
    found = later[-1] if name in WAITS else found
    assert not [key for key, one in released.items() if one is not None and found[key] is None]


def test_a_users_fields_keep_their_meaning(tmp_path):
    with Native(Config(resume=copy_of("own-classes", tmp_path))) as smith:
        config = smith.config
    assert type(config) is users.OwnConfig
    assert (config.tau, config.own_log, config.own_optimizer) == (0.25, True, "momentum")
    assert (config.log, config.optimizer) == (None, None)


def test_a_class_with_a_field_that_forge_has_taken_loads_but_is_told_to_rename_it(tmp_path):
    class Unchanged(Config):
        trinity = users.OwnTrinity
        optimizer: str = "momentum"

    folder = copy_of("own-classes", tmp_path)
    assert type(load(folder, config=Unchanged).module) is users.Small
    with pytest.raises(UsageError, match="Rename it to own_optimizer"):
        Native(Unchanged(resume=folder))


@each_run
def test_opening_writes_nothing(name, tmp_path):
    folder = copy_of(name, tmp_path)
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    old = checkpoints.find(folder)
    assert all(old.read(part) for part in ("model", "trainer", "realms"))
    assert before == {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_whatever_was_public_is_found_by_its_saved_path(tmp_path):
    with Native(Config(resume=copy_of("private-paths", tmp_path))) as smith:
        named = dict(smith.config.named)
    assert len(named) > 40
    named["forge.search:Steps"] = named.pop("forge.search:Batch")
    assert [name for name in named if named[name] is not pkgutil.resolve_name(name)] == []


def test_a_subclass_of_survival_keeps_the_general_policy_and_one_population(tmp_path):
    folder = copy_of("subclass", tmp_path)
    with Native(Config(resume=folder)) as smith:
        assert smith.config.filter_observations
        assert len(smith.run()["populations"]) == 1
    assert type(load(folder).module) is GeneralPolicy


def test_a_variant_keeps_the_rules_that_were_set(native, tmp_path):
    world = native(resume=copy_of("variant", tmp_path)).realms.local[0].god.env
    assert type(world) is researchers.Weary
    assert (world.inspect(1).hunger, world.inspect(1).regrowth) == (3, 0.5)


@pytest.mark.parametrize(("name", "ticks"), [("lives", None), ("box-actions", 2000)])
def test_its_record_has_eval_ticks_only_where_evaluation_has_changed(name, ticks):
    assert history.record(checkpoints.find(RUNS[name][0], []).meta)["eval_ticks"] == ticks


def upgraded(name, **entries):
    """A run's config in today's form, had it been saved with those entries."""
    manifest = checkpoints.find(RUNS[name][0], []).path / checkpoints.MANIFEST
    meta = json.loads(manifest.read_text())["meta"]
    return migrations.upgrade_config(meta["config"] | entries, meta), meta


def test_a_subclass_has_the_agents_that_played_where_forges_default_was_saved():
    config, meta = upgraded("variant", agents=128)
    assert config["agents"] == len(meta["seats"]) < 128 and "agents" not in config["_given"]


def test_a_users_field_does_not_become_a_setting_of_the_users_subclass_of_an_algorithm():
    own = {"epsilon": 0.9, "_own_fields": {"epsilon": "float"}}
    config, _ = upgraded("qmix", algorithm="mine.py:MyQ", **own)
    assert config["own_epsilon"] == 0.9 and "epsilon" not in config


def test_a_sweep_is_read_and_goes_on(tmp_path):
    folder, wanted = shutil.copytree(measure.SWEEP, tmp_path / "sweep"), expected("sweep")
    assert measure.sweep(folder, 2) == wanted["values"]
    values = measure.sweep(folder, 5)  # by then, episodes that began after the resume count
    assert values.keys() == wanted["next"].keys() and all(8 < one < 80 for one in values.values())
    assert {checkpoints.find(folder / name).update for name in values} == {5}


def test_shared_rewards_stay_within_their_teams():
    assert upgraded("turn-based")[0]["sides"] is None
    assert upgraded("turn-based", team_reward=0.5)[0]["sides"] == "teams"


def test_an_episode_that_begins_at_the_resume_counts():
    god = {"episodes": np.array([[0.0, 7.0], [0.0, 1.0]]), "swords": []}
    migrations._upgrade_realm(realm := {"god": god, "worlds": []})
    assert realm["cohorts"]["began"].tolist() == [cohorts._NOT_BEGUN, cohorts._LOST]


def test_a_mixer_over_lone_agents_resumes_with_a_warning(tmp_path, caplog):
    with Native(Config(resume=copy_of("qmix", tmp_path), sides="agents")) as smith:
        assert np.isfinite(smith.run()["grad_norm"])
    assert "each side here is a single agent" in caplog.text


def test_a_run_of_format_1_loads_and_resumes(native, tmp_path):
    folder = copy_of("format-1", tmp_path)
    wanted = json.loads((folder / "expected.json").read_text())
    agent = load(folder, 1)
    obs = {key: np.array(value) for key, value in wanted["observation"].items()}
    assert agent.value(obs) == pytest.approx(wanted["value"], abs=1e-5)
    assert agent.act(obs, deterministic=True).tolist() == wanted["action"]
    assert load(f"{folder}:best").spec.population == "0"
    assert_holds(native(resume=folder).run(), wanted["next"])
