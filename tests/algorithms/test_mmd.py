import numpy as np
import pytest
import torch

from forge import Trinity
from tests.algorithms.games import Kuhn
from tests.helpers import Keeper, run, swords


def test_the_magnet_keeps_self_play_from_becoming_exploitable(native):
    def exploitability(**settings):
        sizes = {"envs": 512, "horizon": 4, "hidden": 16, "anneal_steps": 250_000}
        smith = native(algorithm="mmd", env=Kuhn, **sizes, **settings)
        run(smith, 120)
        params = smith.pantheon.player_models[0](
            {"obs": torch.arange(12)}, torch.empty(12, 0)
        ).params
        return Kuhn.exploitability(params.softmax(1)[:, 1].detach().numpy().reshape(3, 4))

    assert Kuhn.exploitability(np.full((3, 4), 0.5)) == pytest.approx(11 / 24)
    assert exploitability() < 0.08 < 0.15 < exploitability(magnet_weight=0)


def test_a_recurrent_magnet_is_run_along_the_same_lives(native):
    smith = native(algorithm="mmd", recurrent=True, lr=0, trinity=Trinity(sword=Keeper))
    assert smith.run()["magnet_kl"] == pytest.approx(0, abs=1e-7)
    batch, outputs = swords(smith)[0].batches[0]
    torch.testing.assert_close(batch.outputs_of("magnet").params, outputs.params)
