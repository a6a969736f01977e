"""The shortcut through PettingZoo's conversion plays the same game as the conversion."""

import numpy as np
import pytest
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.utils import BaseWrapper, aec_to_parallel

from forge.envs.adapters.games.parallel import CycleGame, ParallelGame
from forge.envs.adapters.games.recognition import game_for


@pytest.mark.parametrize("module", [simple_spread_v4, simple_adversary_v3])
def test_the_shortcut_reports_what_the_conversion_does(module):
    quick, plain = (
        game_for(module.parallel_env(max_cycles=4)),
        ParallelGame(module.parallel_env(max_cycles=4)),
    )
    assert isinstance(quick, CycleGame)
    rng = np.random.default_rng(0)
    for seed in range(2):
        report, _ = quick.start(seed), plain.start(seed)
        for _ in range(4):
            actions = {agent: rng.integers(5) for agent in report.living}
            report, wanted = quick.advance(actions), plain.advance(actions)
            for field in report.__slots__:
                np.testing.assert_equal(getattr(report, field), getattr(wanted, field))
        assert report.ended and not report.living


def test_a_users_wrapper_is_not_skipped():
    class Mine(BaseWrapper):
        pass

    assert type(game_for(aec_to_parallel(Mine(simple_spread_v4.env())))) is ParallelGame
