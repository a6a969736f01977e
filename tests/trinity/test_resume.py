import numpy as np
import pytest
import torch

from forge import Config, ForgeError, Pantheon, Sword, Trinity, UsageError, load
from forge.runs import checkpoints
from forge.runs.metrics import read_metrics
from tests.envs.toys import Counter, Walk
from tests.helpers import run, weights
from tests.trinity.skills import RockPaperScissors


class Noisy(Sword):
    """Draws from the global generators."""

    def loss(self, batch, outputs):
        return super().loss(batch, outputs) * (torch.rand(()) + np.random.rand())


class Moody(Pantheon):
    def step(self, gradients):
        super().step(gradients)
        self.model[0][0] += np.random.rand() + torch.rand(()).item()


class Far(Walk):
    def step(self, action):
        seen, *rest = super().step(action)
        return seen + 1000, *rest


CASES = {
    "world": {
        "combat": True,
        "recurrent": True,
        "anneal_steps": 2000,
        "trinity": Trinity(sword=Noisy),
    },
    "bfloat16": {"precision": "bfloat16", "recurrent": True},
    "whole lives": {"algorithm": "lives", "batch_lives": 4, "max_life": 30},
    "league and pbt": {
        "league": True,
        "league_every": 3,
        "league_size": 2,
        "pbt": True,
        "pbt_every": 4,
    },
    "league in a game": {
        "env": RockPaperScissors,
        "horizon": 7,
        "league": True,
        "league_every": 3,
        "epochs": 1,
    },
    "a pantheon that draws": {"trinity": Trinity(pantheon=Moody)},
    "evolution": {"algorithm": "es"},
    "sharded": {"topology": "sharded", "trinity": Trinity(sword=Noisy)},
    "classic control": {"env": "gym:Pendulum-v1", "horizon": 15, "epochs": 1},
    "far observations": {"env": Far, "horizon": 8, "epochs": 1},
}


def steady(run_dir):
    """The metrics that do not depend on the clock."""
    clocked = ("time/", "seconds", "agent_steps_per_s")
    return [
        {k: v for k, v in line.items() if not k.startswith(clocked)}
        for line in read_metrics(run_dir)
    ]


@pytest.mark.parametrize("case", CASES)
def test_fourteen_updates_equal_seven_and_seven_more(native, case):
    with native(realms=2, updates=14, **CASES[case]) as whole:
        whole.train()
    with native(realms=2, updates=7, **CASES[case]) as first:
        first.train()
    with native(resume=first.run_dir, updates=14) as second:
        second.train()
    assert np.array_equal(weights(whole), weights(second))
    assert steady(whole.run_dir) == steady(second.run_dir)
    best = [checkpoints.find(f"{smith.run_dir}:best").update for smith in (whole, second)]
    assert best[0] == best[1]


def test_environments_without_state_restart_and_the_log_says_so(native, caplog):
    with native(env=Counter, horizon=4) as first:
        first.run()
    assert native(resume=first.run_dir).run()["update"] == 2
    assert "restart their episodes" in caplog.text and "no get_state" in caplog.text


def test_another_realm_count_keeps_the_worlds(native, caplog):
    with native(envs=4) as first:
        run(first, 2)
        tiles = first.realms.local[0].god.env.snapshot(3)["tiles"]
    second = native(resume=first.run_dir, realms=2, lr=0.5, anneal_steps=None)
    assert np.array_equal(second.realms.local[1].god.env.snapshot(1)["tiles"], tiles)
    assert second.run()["lr"] == 0.5 and "realms was 1 and is now 2" in caplog.text


@pytest.mark.parametrize(
    "change", [{"hidden": 8}, {"combat": True}, {"populations": 4}, {"recurrent": True}]
)
def test_a_change_that_does_not_fit_is_refused_by_field(native, change):
    native().close()
    with native() as first:
        first.run()
    with pytest.raises(UsageError, match=f"{next(iter(change))} was"):
        native(resume=first.run_dir, **change)


def test_a_run_is_never_overwritten_and_auto_resumes_it(native, tmp_path):
    same = {
        "run_dir": tmp_path / "job",
        "resume": "auto",
        "env": Counter,
        "ray": "local",
        "envs": 1,
        "horizon": 2,
    }
    for expected in 1, 2:
        with native(**same) as smith:
            assert smith.run()["update"] == expected
            with pytest.raises(UsageError, match="lock"):
                native(**same)
    with pytest.raises(UsageError, match="--resume"):
        native(run_dir=tmp_path / "job")


def test_an_older_checkpoint_continues_only_in_a_new_folder(native, tmp_path):
    with native(checkpoint_seconds=0) as first:
        run(first, 3)
    with pytest.raises(UsageError, match="new --run-dir"):
        native(resume=f"{first.run_dir}:2")
    branch = native(resume=f"{first.run_dir}:2", run_dir=tmp_path / "branch")
    branch.run()
    assert np.array_equal(weights(branch), weights(first))


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(native, caplog):
    with native(checkpoint_seconds=0) as first:
        run(first, 3)
    (checkpoints.find(first.run_dir).path / "realms.safetensors").write_bytes(b"torn")
    second = native(resume=first.run_dir)
    assert second.run()["update"] == 3 and "00000003 is damaged" in caplog.text
    assert np.array_equal(weights(second), weights(first))
    assert [line["update"] for line in read_metrics(first.run_dir)] == [1, 2, 3]


def test_init_from_takes_weights_and_nothing_else(native):
    with native(populations=1) as first:
        first.run()
    second = native(init_from=first.run_dir, seed=5)
    assert all(np.array_equal(flat, weights(first)) for flat in second.pantheon.model.values())
    assert second.pantheon.updates == second.pantheon.learners[0].optimiser.steps == 0
    with pytest.raises(UsageError, match="hidden"):
        native(init_from=first.run_dir, hidden=8)


def test_what_cannot_be_imported_is_asked_for_again(native):
    class Hidden(Trinity):
        pass

    with native(trinity=Hidden) as smith:
        pass
    with pytest.raises(UsageError, match="config="):
        load(smith.run_dir)
    assert load(smith.run_dir, config=smith.config).spec.population == "0"


def test_non_finite_gradients_never_reach_the_weights(native, caplog):
    class Poisoned(Sword):
        def loss(self, batch, outputs):
            return super().loss(batch, outputs) * (np.nan if batch.population else 1)

    smith = native(trinity=Trinity(sword=Poisoned))
    before = {index: flat.copy() for index, flat in smith.pantheon.model.items()}
    assert [one["skipped"] for one in run(smith, 2)["populations"].values()] == [0, 1]
    with pytest.raises(ForgeError, match="'1' had 10 non-finite"):
        smith.run()
    assert [np.array_equal(before[i], smith.pantheon.model[i]) for i in before] == [False, True]
    assert "Population '1' skips" in caplog.text


def test_failures_past_max_restarts_stop_with_the_users_traceback(native):
    class Brittle(Counter):
        def step(self, action):
            if self.shown[0] == 5:
                raise ZeroDivisionError("mine")
            return super().step(action)

    smith = native(env=lambda: Brittle(99), horizon=4, max_restarts=2, updates=99)
    with pytest.raises(ZeroDivisionError, match="mine") as caught, smith:
        smith.train()
    assert caught.traceback[-1].name == "step"
    assert [line["restarts"] for line in read_metrics(smith.run_dir)] == [0, 1, 2]
    assert checkpoints.find(smith.run_dir).update == 3


def test_passing_a_class_again_keeps_the_flags_that_overrode_it(native):
    class Small(Config):
        agents, envs, hidden, lr, anneal_steps = 4, 1, 16, 0.5, None

    with native(Small, hidden=8, lr=0.25) as first:
        pass
    assert load(first.run_dir, config=Small).module.second.bias.shape == (1,)
    for keywords, lr in ({}, 0.25), ({"lr": 0.5}, 0.5):
        with native(Small, resume=first.run_dir, **keywords) as second:
            assert second.run()["lr"] == lr


class Counting(Pantheon):
    def step(self, gradients):
        self.state["steps"] = self.state.get("steps", 0) + 1


class Sized(Trinity):
    pantheon = Counting

    def __init__(self, width=1):
        self.width, self.area = width, width**2


def test_a_roles_own_state_and_a_trinitys_arguments_come_back(native):
    with native(trinity=Sized(3)) as first:
        first.run()
    second = native(resume=first.run_dir)
    second.run()
    assert second.pantheon.state == {"steps": 8} and second.config.trinity.area == 9


def test_an_update_that_nobody_learned_from_does_not_count(native):
    class Broken(Sword):
        def loss(self, batch, outputs):
            return 1 / 0

    smith = native(trinity=Trinity(sword=Broken), updates=1)
    with pytest.raises(ZeroDivisionError):
        smith.train()
    assert smith.pantheon.updates == 0


def test_half_an_update_does_not_replace_an_exact_checkpoint(native):
    class Late(Sword):
        def gradients(self, round):
            assert round.minibatch < 2
            return super().gradients(round)

    with (
        pytest.raises(AssertionError),
        native(trinity=Trinity(sword=Late), max_restarts=0) as smith,
    ):
        smith.run()
    assert checkpoints.find(smith.run_dir).meta["inexact"] is None


def test_a_replaced_realm_gets_the_curriculum(native):
    smith = native(env=Counter, realms=2, horizon=7)
    smith.call_envs("set_length", 7)
    smith.realms.local[1].god.env.step = None
    assert [smith.run()["deaths"] for _ in range(2)] == [1, 2]
    assert smith.realms.local[1].god.env.envs[0].length == 7


def test_the_best_follows_the_score_and_ties_go_to_the_newer(native):
    with native(env=Counter, horizon=90, epochs=1) as smith:
        for length in 2, 3, 3, 1:
            smith.call_envs("set_length", length)
            smith.run()
    assert checkpoints.find(f"{smith.run_dir}:best").update == 3
    with native(resume=smith.run_dir) as resumed:
        resumed.call_envs("set_length", 2)
        resumed.run()
    assert checkpoints.find(f"{smith.run_dir}:best").meta["score"] == 3
