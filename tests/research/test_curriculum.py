"""Rules that change during training, and policies on another size of map."""

import numpy as np
import pytest

from forge import Config, UsageError
from forge.arena import tournament
from forge.envs.survival import Survival
from forge.envs.survival.rules import CHANGEABLE, Rules
from forge.play.evaluation import evaluate, open_lineup
from tests.envs.survival.test_state import SETTINGS, future, started
from tests.envs.toys import Counter
from tests.helpers import run, weights

MAP = {"size": 16, "border": 2}
DEADLY = {"hunger": 32, "empty_damage": 10}
"""Everybody starves in their first tick."""


def test_every_changed_rule_plays_as_if_it_had_been_given():
    changes = {name: (getattr(Rules, name) or 0) + 1 for name in CHANGEABLE}
    changes |= {"regrowth": 0.5, "heal_above": 0.1, "immunity": 1}
    changed = Survival(**SETTINGS)
    for name, value in changes.items():
        changed.set_rules(**{name: value})
    changed.reset(0)
    assert future(changed, 0) == future(started(**changes), 0) != future(started(), 0)


def test_a_state_brings_its_rules_along():
    source, target = started(births_per_tick=2), started(births_per_tick=2, seed=1)
    first = source.get_state(0)
    source.set_rules(hunger=3, regrowth=0.5, births_per_tick=None)
    target.set_rules(thirst=5)
    target.set_state(0, source.get_state(0))
    assert target.rules == source.rules and future(target, 0) == future(source, 0)
    target.set_state(0, first)
    assert target.get_state(0).keys() == first.keys()
    assert future(target, 0) == future(started(births_per_tick=2), 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": 30}, "size shapes the map or the spaces"),
        ({"max_food": 5}, "max_food shapes"),
        ({"hungre": 2}, "Did you mean 'hunger'"),
        ({"regrowth": 2}, "regrowth must be"),
    ],
)
def test_a_bad_change_is_refused_and_training_goes_on(native, change, words):
    smith, untouched = native(env_kwargs=MAP), native(env_kwargs=MAP)
    with pytest.raises(UsageError, match=words):
        smith.call_envs("set_rules", thirst=9, **change)
    assert smith.run()["restarts"] == untouched.run()["restarts"] == 0
    np.testing.assert_array_equal(weights(smith), weights(untouched))


@pytest.mark.parametrize("settings", [{}, {"on_device": True}])
def test_a_curriculum_takes_hold_and_resumes_exactly(native, settings):
    whole, first = (native(env_kwargs=MAP, realms=2, **settings) for _ in range(2))
    for smith in whole, first:
        smith.run()
        smith.call_envs("set_rules", **DEADLY)
        assert smith.run()["deaths"] == 2 * 8 * 8
    first.close()
    second = native(resume=first.run_dir)
    assert whole.run()["deaths"] == second.run()["deaths"] == 2 * 8 * 8
    np.testing.assert_array_equal(weights(second), weights(whole))


def test_a_replaced_realm_gets_every_rule(native):
    smith = native(env_kwargs=MAP, realms=2)
    for name, value in ("hunger", 2), *DEADLY.items():
        smith.call_envs("set_rules", **{name: value})
    smith.realms.local[1].god.step_env = None
    metrics = run(smith, 2)
    assert (metrics["restarts"], metrics["deaths"]) == (1, 2 * 8 * 8)


def test_the_user_chooses_whether_evaluation_follows_the_curriculum(native, caplog):
    smith = native(env=Counter, horizon=4)
    smith.call_envs("set_length", 5)
    returns = [smith.evaluate(ticks=15, curriculum=one)["return"] for one in (True, False)]
    assert returns == [5, 3] and "call_envs" not in caplog.text
    assert [smith.evaluate(ticks=15)["return"] for _ in range(2)] == [3, 3]
    assert caplog.text.count("set eval_curriculum") == 1

    smith = native(env_kwargs=MAP, eval_every=1, eval_ticks=4, eval_curriculum=True)
    smith.call_envs("set_rules", **DEADLY)
    assert smith.run()["eval/lifetime"] == 1


def test_a_policy_plays_starts_a_run_and_enters_a_tournament_on_another_map(native):
    with native(env_kwargs=MAP) as small:
        small.run()
    larger = {"size": 40, "border": 2}
    with native(env_kwargs=larger, init_from=small.run_dir, seed=1) as large:
        np.testing.assert_array_equal(weights(large), weights(small))

    # The same weights see a place as the same share of the map, whichever run they are in.
    given = Config(env_kwargs=larger)
    results = [
        evaluate(open_lineup(one.run_dir, given), ticks=20, worlds=1) for one in (small, large)
    ]
    assert results[0] == results[1] and results[0]["deaths"]

    result = tournament([large.run_dir, small.run_dir], ticks=20, worlds=2, ray="local")
    assert all(entrant["agent_steps"] == 2 * 4 * 20 for entrant in result["entrants"])

    richer = larger | {"max_food": 64}
    with pytest.raises(UsageError, match="does not fit"):
        tournament([small.run_dir, "random"], Config(env_kwargs=richer), ray="local")
    with pytest.raises(UsageError, match="init_from"):
        native(env_kwargs=richer, init_from=small.run_dir)
