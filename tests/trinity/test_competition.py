import numpy as np
import pytest

import configs
from forge import God, Sword, Trinity, UsageError
from forge.populations.league import League
from tests.helpers import Keeper, run, swords, weights
from tests.trinity.skills import Aim, Cue, RockPaperScissors

GAME = {
    "env": RockPaperScissors,
    "envs": 16,
    "horizon": 10,
    "epochs": 1,
    "lr": 0.01,
    "league": True,
}


def test_league_opponents_never_change_and_give_no_gradient(native):
    smith = native(
        **GAME, league_size=3, league_every=2, league_share=0.5, trinity=Trinity(sword=Keeper)
    )
    league, (sword,) = smith.pantheon._selection.league, swords(smith)
    snapshots, god = {}, smith.realms.local[0].god
    for _ in range(16):
        metrics = smith.run()
        for index, seat in league._seats.items():
            flat = sword.models[index].flat.numpy()
            if seat.taken_at == metrics["update"]:
                assert np.array_equal(flat, smith.pantheon.model[0]) and index not in god._player
            assert np.array_equal(snapshots.setdefault((index, seat.taken_at), flat.copy()), flat)
        assert len(league.opponents) <= 3 + 1
    assert len({taken for _, taken in snapshots if taken}) > 4
    assert {batch.population for batch, _ in sword.batches} == {0}
    learned = sum(len(batch.target) for batch, _ in sword.batches)
    assert learned / metrics["agent_steps"] == pytest.approx(0.5, abs=0.06)
    assert list(metrics["populations"]) == ["player"] and "league/rating/random" in metrics


def test_the_league_favours_whoever_beats_the_learners():
    league = League({}, {1: 0}, scripts=[2, 3], lag=0)
    for _ in range(10):
        league.rate({0: 5.0, 2: 9.0, 3: 1.0})
    assert league.odds()[2] > 5 * league.odds()[3] > 0


def test_in_the_world_the_league_rates_the_forager_above_random(native):
    metrics = run(native(agents=32, league=True, league_every=4, horizon=16), 12)
    assert metrics["league/rating/forager"] > metrics["league/rating/random"]


def test_long_lived_opponents_do_not_crowd_out_the_learners(native):
    smith = native(agents=16, envs=4, league=True, league_every=2, horizon=32)
    run(smith, 20)
    god = smith.realms.local[0].god
    assert 0.1 < (god._player[god._alive] >= 2).mean() < 0.35


@pytest.mark.parametrize("pbt", [False, True])
def test_pbt_rescues_a_ruinous_learning_rate(native, pbt):
    own = {"0": {"lr": 3}}
    smith = native(
        env=Aim,
        envs=8,
        horizon=32,
        lr=0.01,
        populations=2,
        per_population=own,
        pbt=pbt,
        pbt_every=4,
    )
    history = [smith.run() for _ in range(12)]
    ruined = history[-1]["populations"]["0"]
    assert (ruined["score"] > 0.4 and ruined["lr"] < 0.02) if pbt else ruined["score"] < 0.1
    assert history[3].get("pbt/0/parent") == (1 if pbt else None)


def test_an_heir_takes_the_optimiser_and_perturbed_rates(native):
    smith = native(pbt=True, pbt_every=1, horizon=40, lr=0.004, entropy=0.02)
    metrics, learners = smith.run(), smith.pantheon.learners
    (index,) = (index for index in learners if f"pbt/{index}/parent" in metrics)
    heir, parent = learners[index], learners[1 - index]
    np.testing.assert_equal(heir.optimiser.get_state(), parent.optimiser.get_state())
    assert np.array_equal(heir.model.flat, parent.model.flat)
    assert {round(heir.lr / 0.004, 6), round(heir.entropy / 0.02, 6)} <= {0.8, 1.25}


@pytest.mark.parametrize("seats", [{"mapping": "agent"}, {"populations": 2}])
def test_pbt_is_refused_where_it_could_only_copy_across_sides(native, seats):
    with pytest.raises(UsageError, match="play the same agents"):
        native(env=RockPaperScissors, pbt=True, **seats)


def test_pbt_copies_within_a_side(native):
    game = {"env": "pettingzoo:classic/tictactoe_v3", "envs": 4, "horizon": 20, "epochs": 1}
    smith = native(**game, populations=4, pbt=True, pbt_every=1)
    history = [smith.run() for _ in range(6)]
    pairs = {(i, one.get(f"pbt/{i}/parent")) for one in history for i in range(4)}
    # Populations 0 and 2 move first.
    assert {abs(heir - parent) for heir, parent in pairs if parent is not None} == {2}


def test_a_rate_that_is_given_on_a_resume_replaces_the_evolved_ones(native):
    with native(pbt=True, pbt_every=1, horizon=40, lr=0.004, entropy=0.02) as smith:
        smith.run()
        evolved = [(one.lr, one.entropy) for one in smith.pantheon.learners.values()]
    assert len(set(evolved)) == 2
    for lr, wanted in (0.004, evolved), (0.1, [(0.1, entropy) for _, entropy in evolved]):
        with native(resume=smith.run_dir, lr=lr) as resumed:
            assert [(x.lr, x.entropy) for x in resumed.pantheon.learners.values()] == wanted


def test_evolution_learns_without_a_backward_pass(native):
    class NoGradients(Sword):
        def gradients(self, round):
            raise AssertionError

    smith = native(
        configs.CartPoleEvolution,
        trinity=Trinity(sword=NoGradients),
        env=Cue,
        envs=8,
        realms=2,
        horizon=16,
    )
    metrics = run(smith, 20)
    assert metrics["restarts"] == 0 and list(metrics["populations"]) == ["all"]
    assert smith.evaluate(ticks=20)["score"] > 0.9


def test_evolution_learns_from_a_shared_reward(native):
    class Together(Cue):
        def step(self, actions):
            super().step(actions)
            self.reward[:] = self.reward.reshape(self.worlds, -1).mean(1).repeat(4)

    smith = native(configs.CartPoleEvolution, env=Together, envs=8, horizon=32)
    run(smith, 30)
    assert smith.evaluate(ticks=20)["score"] > 0.9


def test_evolution_holds_when_the_god_assigns_the_populations(native):
    class Swapping(God):
        def assign(self, slots):
            return 1 - super().assign(slots)

    smith = native(algorithm="es", horizon=40, trinity=Trinity(god=Swapping))
    before = weights(smith)
    smith.run()
    assert (weights(smith) != before).mean() > 0.9


def test_long_lives_do_not_empty_the_league(native):
    smith = native(
        env=Cue,
        env_kwargs={"length": 40},
        envs=8,
        horizon=2,
        epochs=1,
        league=True,
        league_size=4,
        league_every=1,
        league_share=0.9,
    )
    league = smith.pantheon._selection.league
    assert min([smith.run() and len(league.opponents) for _ in range(40)][4:]) >= 2 + 1


def test_random_caps_differ_between_worlds(native):
    smith = native(agents=32, envs=8, random_cap=True)
    smith.run()
    living = smith.realms.local[0].god.env.alive.reshape(8, 32).sum(1)
    assert len(set(living)) > 3 and living.min() >= 1
