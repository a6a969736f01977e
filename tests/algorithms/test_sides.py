"""Algorithms see a side across populations."""

import numpy as np
import pytest
import torch

from forge import God, Outputs, Sword, Trinity, UsageError
from forge.algorithms import QMIX, VDN
from tests.algorithms.games import (
    FROZEN,
    QUICK,
    Brief,
    Duel,
    Squad,
    TwoStep,
    Vigil,
    team_of,
)
from tests.helpers import Witness, run, swords, weights


@pytest.mark.parametrize("algorithm", ["vdn", "qmix", "pqn", "happo", "mappo"])
def test_unlike_teammates_learn_as_one_side(native, algorithm):
    more = {"team_reward": 1} if algorithm in ("happo", "mappo") else {"epsilon": 1}
    smith = native(algorithm=algorithm, env=Squad, **QUICK | more)
    run(smith, 25)
    assert smith.evaluate(episodes=4, deterministic=True)["team_return"] == 1.75


def test_a_side_has_one_mixer_which_every_population_trains(native):
    smith = native(algorithm="qmix", env=Squad, mapping="agent", trinity=Trinity(Witness), **QUICK)
    smith.run()
    models = smith.pantheon.player_models.values()
    assert ["mixer" in model.heads for model in models] == [True, False, False]
    counts = [gradient.count for gradient in smith.pantheon.seen[0].values()]
    assert counts[0] == 3 * counts[1] == 3 * counts[2]


def test_two_sides_that_both_learn_have_a_mixer_each_and_keep_their_rewards(native):
    class Spy(Sword):
        targets = ()

        def loss(self, batch, outputs):
            self.targets = [*self.targets, (batch.joint.populations, batch.target.max().item())]
            return super().loss(batch, outputs)

    settings = {"env_kwargs": {"pays": "b"}, "mapping": "agent", "trinity": Trinity(sword=Spy)}
    smith = native(algorithm="qmix", env=Vigil, horizon=4, minibatches=1, **settings | FROZEN)
    smith.run()
    assert ["mixer" in one.heads for one in smith.pantheon.player_models.values()] == [1, 0, 1]
    targets = dict(swords(smith)[0].targets)
    assert targets.keys() == {(0, 1), (2,)} and targets[0, 1] < 30 and targets[2,] > 1000


@pytest.mark.parametrize(
    "settings", [{"algorithm": "qmix"}, {"algorithm": "mat"}, {"team_reward": 1}]
)
def test_opponents_on_one_side_are_refused(native, settings):
    with pytest.raises(UsageError, match=r"sum to zero.*--sides"):
        native(env=Duel, **QUICK | settings).run()
    native(env=Duel, sides="all", **QUICK | settings).run()


class Named(Brief):
    """Two teams, of which the second `idles` if asked to. Nothing declares the sides."""

    def __init__(self, second, idles=False, worlds=1):
        super().__init__([team_of("agent", ["a", "b"]), team_of(second, ["c"], 3)], worlds)
        self.acts[2::3] = not idles

    def pay(self, played):
        return played


@pytest.mark.parametrize("algorithm", ["vdn", "pqn"])
@pytest.mark.parametrize(("second", "coalitions"), [("agent#2", 1), ("archer", 2)])
def test_agents_of_one_name_are_one_side_and_other_guesses_are_told(
    native, caplog, second, coalitions, algorithm
):
    smith = native(algorithm=algorithm, env=Named, env_kwargs={"second": second})
    assert len(swords(smith)[0].algorithm.coalitions) == coalitions
    assert ("these learn apart: agent, archer" in caplog.text) == (coalitions == 2)


@pytest.mark.parametrize("algorithm", ["qmix", "pqn", "happo", "maddpg"])
def test_a_side_may_never_act(native, algorithm):
    smith = native(algorithm=algorithm, env=Named, env_kwargs={"second": "statue", "idles": True})
    assert smith.run()["restarts"] == 0


def test_a_god_may_not_seat_populations_together_that_learn_apart(native):
    class Swapping(God):
        def assign(self, slots):
            return 3 - super().assign(slots)

    class Mixing(God):
        def assign(self, slots):
            return 2 * (slots % 2)

    settings = {"algorithm": "vdn", "env": TwoStep, "populations": 4}
    native(trinity=Trinity(god=Swapping), **settings).run()
    with pytest.raises(UsageError, match="'0' and '2' in one side"):
        native(trinity=Trinity(god=Mixing), **settings).run()


def test_a_mixers_loss_follows_the_outputs_that_it_is_given(native):
    class Twice(VDN):
        def loss(self, batch, outputs):
            loss = super().loss(batch, outputs)
            other = super().loss(batch, Outputs(outputs.params, outputs.value + 100))
            self.log("gap", other - loss)
            return loss

    assert native(algorithm=Twice, env=TwoStep).run()["gap"] > 1000


def test_a_mixer_among_a_subclasss_heads_replaces_qmixs(native):
    class Sum(torch.nn.Module):
        def forward(self, q, state):
            return q.sum(1)

    class Summing(QMIX):
        def heads(self, spec, policy):
            return super().heads(spec, policy) | {"mixer": Sum(), "target_mixer": Sum()}

        def after_step(self, model):
            VDN.after_step(self, model)

    ours, theirs = (native(algorithm=one, env=TwoStep, critic="auto") for one in (Summing, VDN))
    assert ours.run()["value_loss"] == pytest.approx(theirs.run()["value_loss"], rel=1e-4)


def test_an_override_of_keep_is_not_skipped_in_silence(native):
    class Picky(QMIX):
        def keep(self, rollout, lagged):
            return super().keep(rollout, lagged)

    assert native(algorithm=Picky, env=TwoStep, mapping="agent").run()["replay_rows"] > 0
    with pytest.raises(UsageError, match="Override keep_all"):
        native(algorithm=Picky, env=Squad).run()


def test_weights_start_a_side_that_is_divided_otherwise(native):
    first = native(algorithm="qmix", env=TwoStep, seed=1)
    second = native(algorithm="qmix", env=TwoStep, mapping="agent", init_from=first.run_dir)
    for flat in second.pantheon.model.values():
        assert np.array_equal(flat[:100], weights(first)[:100])


def test_the_speaker_and_the_listener_share_a_mixer_without_being_told(native):
    smith = native(algorithm="qmix", env="pettingzoo:mpe2/simple_speaker_listener_v4", envs=1)
    assert ["mixer" in one.heads for one in smith.pantheon.player_models.values()] == [True, False]
    assert "side/all/return" in smith.run()
