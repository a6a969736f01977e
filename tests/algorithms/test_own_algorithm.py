import json
from pathlib import Path

import numpy as np
import pytest
import torch

from forge import Algorithm, Config, Trinity, UsageError, load, train
from forge.algorithms import IQL, PPO, QMIX
from projekt.curiosity import CuriousPPO
from projekt.soft_q import SoftQ
from tests.envs.toys import Counter
from tests.helpers import Keeper, run, swords
from tests.trinity.skills import Cue

EXAMPLE = f"{Path(__file__).parents[2] / 'projekt/soft_q.py'}:SoftQ"


class Tuned(PPO):
    tau: float = 0.5
    defaults = {"horizon": 4}


def test_the_example_learns_and_its_target_network_follows(native):
    smith = native(algorithm=SoftQ, temperature=0.1, env=Cue, envs=8, hidden=16, lr=0.01)
    assert run(smith, 25)["return"] > 0.95
    (model,) = swords(smith)[0].models.values()
    online, target = (
        torch.nn.utils.parameters_to_vector(module.parameters())
        for module in (model.policy, model.heads["target"])
    )
    assert 0 < (online - target).norm() < 0.2 * online.norm()
    smith.close()
    assert load(smith.run_dir).act(np.float32([1, 0]), deterministic=True) == 1


def test_a_setting_is_a_flag_that_is_saved_and_resumed(tmp_path):
    flags = ["--algorithm", EXAMPLE, "--env", "gym:CartPole-v1", "--ray", "local", "--envs", "2"]
    train.main([*flags, "--temperature", "0.25", "--updates", "1", "--run-dir", str(tmp_path)])
    train.main(["--resume", str(tmp_path), "--follow", "0.5", "--updates", "2"])
    saved = json.loads((tmp_path / "config.json").read_text())
    assert (saved["temperature"], saved["follow"], saved["horizon"]) == (0.25, 0.5, 16)


def test_defaults_rank_as_flag_then_algorithm_then_world():
    assert (Config().horizon, Config(algorithm=Tuned).horizon) == (16, 4)
    assert Config(algorithm=Tuned, horizon=9).horizon == 9
    assert Config(algorithm=Tuned).gamma == Config().gamma != Config(env=Cue).gamma


def test_bad_settings_and_classes_are_refused_by_name(native):
    with pytest.raises(UsageError, match="'tua' is not a config field"):
        Config(algorithm=Tuned, tua=1)
    with pytest.raises(UsageError, match="tau"):
        Config(algorithm=Tuned, tau="much")
    with pytest.raises(UsageError, match=r"subclass of forge\.Algorithm"):
        native(algorithm=Counter)
    with pytest.raises(UsageError, match="discrete actions"):
        native(algorithm=SoftQ, env="gym:Pendulum-v1")
    with pytest.raises(UsageError, match="lr is a config field"):

        class Clashing(Algorithm):
            lr: float = 1.0


def test_an_annotated_field_with_a_settings_name_is_that_setting(native):
    class Mine(Config):
        algorithm = Tuned
        tau: float = 0.25

    class Unrelated(Config):
        algorithm = Tuned
        tau: str = "turn"

    assert swords(native(Mine, env=Cue, envs=2))[0].algorithm.tau == 0.25
    with pytest.raises(UsageError, match="tau must be a number"):
        native(Unrelated, env=Cue, envs=2)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_row_knows_its_world_tick_and_next_observation(native, terminates):
    settings = {"envs": 4, "realms": 2, "horizon": 7, "epochs": 1, "minibatches": 1}
    smith = native(
        env=Counter,
        env_kwargs={"terminates": terminates},
        trinity=Trinity(sword=Keeper),
        **settings,
    )
    smith.run()
    ((batch, _),) = swords(smith)[1].batches
    places = sorted(zip(batch.world.tolist(), batch.tick.tolist(), strict=True))
    assert places == [(world, tick) for world in (2, 3) for tick in range(7)]
    seen = batch.obs["obs"][:, 0]
    assert seen.tolist() == (batch.tick % 3).tolist() and not batch.slot.any()
    assert batch.terminated.tolist() == ((seen == 2) & terminates).tolist()
    assert batch.next_obs["obs"][:, 0].tolist() == (seen + ~batch.terminated).tolist()


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_minibatch_by_team_holds_whole_teams_at_each_tick(native, recurrent):
    class Together(PPO):
        by_team = True

    settings = {"horizon": 12, "bptt": 4, "recurrent": recurrent, "env_kwargs": {"length": 3}}
    smith = native(algorithm=Together, env=Cue, trinity=Trinity(sword=Keeper), **settings)
    smith.run()
    for batch, _ in swords(smith)[0].batches:
        for team in batch.team_tick.unique():
            rows = batch.team_tick == team
            assert sorted(batch.slot[rows].tolist()) == [0, 1, 2, 3]
            assert len(batch.world[rows].unique()) == len(batch.tick[rows].unique()) == 1
    assert sum(len(batch.tick) for batch, _ in swords(smith)[0].batches) == 4 * 2 * 4 * 12


def test_an_override_withdraws_the_claim_that_it_breaks_and_no_other():
    class Louder(PPO):
        def loss(self, batch, outputs):
            return 2 * super().loss(batch, outputs)

    class Vouched(Louder):
        loss_is_capturable = True

    class Picky:
        def choose(self, *arguments):
            return super().choose(*arguments)

    class Mixed(Picky, Tuned):
        pass

    assert [one.loss_is_capturable for one in (Tuned, Louder, Vouched, Mixed)] == [1, 0, 1, 1]
    assert [one.runs_on_device for one in (Tuned, Louder, Mixed)] == [1, 1, 0]
    assert [one.changes_rewards for one in (Tuned, Mixed, CuriousPPO)] == [0, 0, 1]
    assert Louder.action_rule == PPO.action_rule != Mixed.action_rule
    assert QMIX.action_rule == IQL.action_rule != PPO.action_rule
    assert (Louder.why_on_host(), Mixed.why_on_host()) == ([], ["Mixed.choose"])
    assert CuriousPPO.why_on_host() == ["CuriousPPO.rewards", "CuriousPPO.heads"]
