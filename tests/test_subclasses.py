"""Subclasses of `Survival` and of `Config` that a world's preset could get in the way of."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from forge import Config, Sword, Trinity, UsageError, load
from forge.arena import tournament
from forge.envs.survival import Survival
from forge.models import GeneralPolicy
from tests.fixtures.measure import RUNS
from tests.fixtures.users import Harsh
from tests.helpers import Keeper, run, swords

SMALL = {"envs": 2, "horizon": 4, "hidden": 16}


class FixedCounts(Survival):
    def __init__(self, worlds):
        super().__init__(worlds, agents=8, populations=2)


class FixedWorlds(Survival):
    def __init__(self):
        super().__init__(1, 8, 2)


class FixedTeams(Survival):
    def __init__(self, **rules):
        super().__init__(team_sizes=[4, 4], **rules)


class OwnDefaults(Survival):
    def __init__(self, worlds, agents=8, populations=2):
        super().__init__(worlds, agents, populations)


class Blind(Survival):
    """It shows an agent nothing but its own values."""

    def __init__(self, worlds=1):
        super().__init__(worlds, 8, 2)
        self.obs_layouts = [type(self.obs_layouts[0])(spaces.Dict(own=self._own()))] * 2
        self.teams = tuple(
            type(team)(team.name, self.obs_layouts[0].space, team.action_space, team.agents)
            for team in self.teams
        )

    def _own(self):
        return self.teams[0].observation_space["own"]


class Painted(FixedWorlds):
    def render(self, world=0):
        return np.full((2, 2, 3), 7, np.uint8)


class Renamed(Harsh):
    pass


def precision_of(smith):
    return json.loads((smith.run_dir / "config.json").read_text())["precision"]


@pytest.mark.parametrize("world", [FixedCounts, FixedWorlds, FixedTeams, OwnDefaults])
@pytest.mark.parametrize("asked", [{}, {"populations": 4}, {"populations": 8}])
def test_a_subclass_that_sets_its_own_counts_trains_and_resumes(native, world, asked):
    with native(env=world, **SMALL, **asked) as first:
        names = list(first.run()["populations"])
    assert len(names) == asked.get("populations", 2)
    assert list(native(resume=first.run_dir).run()["populations"]) == names


def test_a_subclass_that_takes_any_keyword_but_sets_one_itself_is_told_to_name_them(native):
    class Twice(Survival):
        def __init__(self, **rules):
            super().__init__(1, 8, 2, **rules)

    with pytest.raises(UsageError, match=r"so it got worlds.*name the keywords"):
        native(env=Twice, **SMALL)


@pytest.mark.parametrize("world", [FixedCounts, FixedWorlds, OwnDefaults])
def test_such_a_subclass_holds_a_tournament(world):
    result = tournament(["random", "forager"], Config(env=world), ticks=20, worlds=2, ray="local")
    random, forager = result["entrants"]
    assert forager["score"] > random["score"]


def test_worlds_that_are_made_one_by_one_draw_their_own_pictures(native):
    smith = native(env=Painted, **SMALL)
    assert run(smith, 33)["restarts"] == 0
    pictures = smith.realms.pictures()
    assert pictures.keys() == {"frame", "exploration"} and (pictures["frame"] == 7).all()


@pytest.mark.parametrize("misfit", [{"env": Blind}, {"env": Harsh, "filter_observations": True}])
def test_a_subclass_that_gets_the_general_policy_stays_general(native, misfit, monkeypatch):
    monkeypatch.setattr("forge.kernels.product.HAS_BFLOAT16", True)
    with native(**misfit, **SMALL, league=True, precision="auto") as first:
        figures, precision = first.run().keys(), precision_of(first)
    assert "league/rating/random" in figures and "league/rating/forager" not in figures
    second = native(resume=first.run_dir)
    assert "league/rating/forager" not in second.run()
    assert precision_of(second) == precision == "float32"
    assert type(load(second.run_dir).module) is GeneralPolicy


def test_a_released_run_gets_no_preset_when_its_world_is_renamed(native, tmp_path):
    folder = shutil.copytree(RUNS["subclass"][0], tmp_path / "moved")
    metrics = native(resume=folder, env=Renamed, league=True).run()
    assert len(metrics["populations"]) == 1 and "league/rating/forager" not in metrics


@pytest.mark.parametrize("world", [FixedCounts, OwnDefaults, lambda: Survival(1, 8, 2)])
def test_a_mapping_decides_the_populations_of_such_a_world(native, world):
    with native(env=world, **SMALL, mapping="agent") as first:
        assert len(first.run()["populations"]) == 8
    assert len(native(resume=first.run_dir, env=world).run()["populations"]) == 8


def test_a_run_resumes_without_the_run_that_a_population_started_from(native):
    with native() as teacher:
        teacher.run()
    with native(per_population={"0": {"init_from": str(teacher.run_dir)}}) as pupil:
        pupil.run()
    shutil.rmtree(teacher.run_dir)
    assert native(resume=pupil.run_dir).run()["update"] == 2


def test_a_resumed_config_takes_the_policy_of_another_world(native, tmp_path):
    with native() as first:
        first.run()
    config = native(resume=first.run_dir).config
    other = {"env": "gym:CartPole-v1", "agents": 128, "populations": None}
    with type(first)(config.replace(**other, resume=None, run_dir=tmp_path / "other")) as smith:
        smith.run()
    assert type(load(smith.run_dir).module) is GeneralPolicy


def test_the_world_and_the_algorithm_may_be_computed_from_other_fields():
    class Computing(Config):
        @property
        def env(self):
            return "survival" if self.combat else "gym:CartPole-v1"

        @property
        def algorithm(self):
            return "lives" if self.gamma < 0.99 else "ppo"

    assert (Computing().algorithm, Computing().lr) == ("ppo", 1e-3)
    assert (Computing(combat=True).algorithm, Computing(combat=True).lr) == ("lives", 3e-3)


def test_a_computed_field_reads_the_resolved_values_once(native):
    class Computing(Config):
        clip = property(lambda self: self.gamma / 10)
        minibatches = property(lambda self: self.envs)

    config = native(Computing, env="projekt.berries:Berries", envs=3, gamma=0.5).config
    assert (vars(config)["clip"], vars(config)["minibatches"]) == (0.05, 3)


def test_a_copy_of_a_batch_holds_its_own_rows_only(native):
    smith = native(trinity=Trinity(sword=Keeper))
    smith.run()
    batch = swords(smith)[0].batches[0][0]
    assert len(pickle.dumps(batch)) < 1.1 * len(pickle.dumps(vars(batch)))
    assert pickle.loads(pickle.dumps(batch)).target.equal(batch.target)


def test_a_command_reads_its_flags_before_numpy_and_torch_load():
    code = "import sys, forge.train as t; t.read_config([]).ray; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "forge.cli" in loaded.split() and not {"numpy", "torch"} & set(loaded.split())


def test_a_sword_that_replaces_its_config_changes_the_loss(native):
    class Loose(Sword):
        def loss(self, batch, outputs):
            self.config = self.config.replace(clip=1e6)
            return super().loss(batch, outputs)

    settings = {"lr": 0.1, "clip": 0.01}
    assert native(**settings).run()["clip_fraction"] > 0.1
    assert native(trinity=Trinity(sword=Loose), **settings).run()["clip_fraction"] == 0
