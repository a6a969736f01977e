"""The world is the released one, its subclasses still work, and a variant keeps its policy."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import forge
from forge.check import examine
from forge.envs.survival import Survival
from forge.models import GeneralPolicy, SurvivalEncoder, SurvivalPolicy
from projekt.salt import FULL, Salty
from tests.envs.compiled.worlds import assert_same, play
from tests.fixtures import survival_digests
from tests.helpers import swords

RELEASED = json.loads(Path(survival_digests.__file__).with_suffix(".json").read_text())
SMALL = {"agents": 8, "populations": 2, "size": 12, "border": 1}


@pytest.mark.parametrize("name", survival_digests.CASES)
def test_trajectories_and_states_are_those_of_the_first_release(name):
    assert survival_digests.digests(survival_digests.CASES[name]) == RELEASED[name]


def test_it_plays_the_same_without_compiling():
    envs = [Survival(**SMALL, combat=True, auto_target=True, immunity=0) for _ in range(2)]
    envs[1].compiled = False
    for env in envs:
        env.reset(0)
    for ours, theirs in zip(*(play(env, 20) for env in envs), strict=True):
        assert_same(ours, theirs)


class Episodic(Survival):
    """As one would write it for the first release, with names that `World` might have wanted."""

    def __init__(self):
        super().__init__(**SMALL)
        self.tick, self.view, self.state = 0, 15, {}
        self.masks[0][:, 0] = False
        self.infos["ticks"] = np.zeros(self.slots, np.float32)

    def step(self, actions):
        super().step(actions)
        self.tick += 1
        self.infos["ticks"] += 1
        self.truncated[:] = self.tick == 3
        if self.tick == 3:
            self.final_obs = [{key: one.copy() for key, one in self.obs[0].items()}] * 2
            self.visits = np.ones_like(self.visits)
            self.reset(1)


def test_a_subclass_of_the_release_keeps_what_it_writes():
    env = Episodic()
    env.reset(0)
    last = play(env, 3)[-1]
    assert last["truncated"].all() and (last["ticks"] == 3).all() and not last["mask 0"][:, 0].any()
    assert last["final 0 own"][:, 0].max() == 3 and not last["obs 0 own"][:, 0].any()
    assert not env.visits.any()


@pytest.mark.parametrize(("lick_share", "deaths"), [(0, 1), (1, 0)])
def test_an_agent_without_salt_dies_of_it(lick_share, deaths):
    env = Salty(lick_share=lick_share, agents=1, populations=1, map=[[0]], hunger=0, thirst=0)
    env.reset(0)
    history = play(env, FULL + 2)
    assert [tick["death/salt"][0] for tick in history] == [0] * FULL + [deaths, 0]
    assert sum(tick["reward"][0] for tick in history) == -deaths == 1 - env.life[0]
    assert env.obs[0]["extra_own"] == FULL - 1
    assert env.obs[0]["extra_tiles"].sum() == env.obs[0]["extra_tiles"][0, 0, 7, 7] == lick_share


def test_a_variant_saves_its_own_arrays_too():
    found = examine(forge.Config(env=Salty), ticks=80)
    assert (found["problems"], found["warnings"]) == ([], [])
    assert Salty().get_state(0).keys() - Survival().get_state(0).keys() == {
        "licks",
        "salt",
        "ticks",
    }


class Misshapen(Survival):
    def more_observations(self):
        return {"extra_own": spaces.Box(0, 1, (2,), np.float32)}


@pytest.mark.parametrize(("env", "policy"), [(Salty, SurvivalPolicy), (Misshapen, GeneralPolicy)])
def test_a_variant_keeps_the_policy_if_its_keys_fit(native, env, policy, caplog):
    smith = native(env=env, agents=8, populations=2, horizon=8, hidden=16)
    smith.run()
    assert type(swords(smith)[0].models[0].policy) is policy
    assert ("extra_own is not int16 [N]" in caplog.text) == (policy is GeneralPolicy)


@pytest.mark.parametrize("view", [15, 11, 5])
def test_the_compiled_encoder_reads_a_variants_keys_as_torch_does(view, monkeypatch):
    env = Salty(**SMALL, view=view, lick_share=0.5)
    env.reset(0)
    play(env, 5)
    spec = forge.Spec(env.teams[0].observation_space, env.teams[0].action_space)
    encoder, obs = (
        SurvivalEncoder(spec, (1, 8)),
        {k: torch.tensor(v) for k, v in env.obs[0].items()},
    )
    compiled = encoder(obs)
    monkeypatch.setattr("forge.models.survival_encoder.can_compile", lambda tensor: False)
    torch.testing.assert_close(compiled, encoder(obs))
    assert compiled[:, -1].unique().numel() > 1 and compiled[:, -10:-1].any()
