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
