"""A run whose Sword overrides `act` plays the same everywhere, or is refused by name."""

import numpy as np
import pytest
from gymnasium import spaces

from forge import Env, Sword, Team, Trinity, UsageError, export_policy, load
from forge.arena import tournament


class Pair(Env):
    """Two agents each earn their action, in episodes of one tick."""

    def __init__(self, worlds=1):
        super().__init__([Team("two", spaces.Discrete(1), spaces.Discrete(3), ["a", "b"])], worlds)

    def reset(self, seed):
        pass

    def step(self, actions):
        self.reward[:], self.terminated[:] = actions[0]["action"], True
        self.life += 1


class Decided(Sword):
    """Its first population always takes 2, and its second 0."""

    def act(self, turn):
        choice = super().act(turn)
        choice.choices[:, 0] = 2 - 2 * turn.population
        return choice


@pytest.fixture
def decided(native):
    settings = {"trinity": Trinity(sword=Decided), "populations": 2, "recurrent": True}
    with native(env=Pair, hidden=8, **settings, per_population={1: {"frozen": True}}) as smith:
        assert smith.evaluate(ticks=2)["return"] == 2
    return smith.run_dir


def test_it_plays_in_a_tournament_beside_other_runs(native, decided):
    with native(env=Pair, hidden=16, recurrent=True) as plain:
        runs = [plain.run_dir, decided]
    other, own = tournament(runs, ticks=50, ray="local")["entrants"]
    assert own["return"] == 2 and other["return"] == pytest.approx(1, abs=0.1)


def test_a_loaded_agent_acts_through_it(decided):
    first, second = load(decided), load(decided, 1)
    assert {(first.act(0), first.spawn().act(0), second.act(0)) for _ in range(20)} == {(2, 2, 0)}
    batch = first.act_batch([0] * 9, state=np.zeros((9, first.state_size)))
    assert batch.actions == [2] * 9 and np.isnan(batch.probabilities).all() and batch.state.any()


def test_what_cannot_follow_it_is_refused(decided, tmp_path):
    with pytest.raises(UsageError, match=r"Decided\.act"):
        load(decided).probabilities(0)
    with pytest.raises(UsageError, match=r"Decided\.act"):
        export_policy(decided, tmp_path / "policy.pt2")


class Learning(Sword):
    """It takes 2 once it has learned, which only its `state` remembers."""

    def loss(self, batch, outputs):
        self.state["has_learned"] = True
        return super().loss(batch, outputs)

    def act(self, turn):
        choice = super().act(turn)
        choice.choices[:] = 2 * self.state.get("has_learned", False)
        return choice


def test_it_has_its_state_outside_training(native):
    with native(
        env=Pair, trinity=Trinity(sword=Learning), horizon=2, eval_every=1, eval_ticks=2
    ) as smith:
        assert smith.run()["eval/return"] == 2
    run = str(smith.run_dir)
    assert load(run).act(0) == load(f"{run}:best").act(0) == 2
    assert tournament([run, "random"], ticks=2, ray="local")["entrants"][0]["return"] == 2
    assert native(resume=run).evaluate()["return"] == 2


def test_a_scripts_sword_is_needed_only_if_it_acts(native):
    class Quiet(Sword):
        pass

    class Loud(Decided):
        pass

    quiet, loud = (native(env=Pair, trinity=Trinity(sword=one)) for one in (Quiet, Loud))
    assert load(quiet.run_dir).act(0) in (0, 1, 2)
    with pytest.raises(UsageError, match="'trinity' is not available"):
        load(loud.run_dir)
    assert load(loud.run_dir, config=loud.config).act(0) == 2
