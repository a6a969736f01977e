"""The roles that users override."""

import numpy as np
import pytest
from torch import nn

from forge import Config, God, Native, Outputs, Pantheon, Policy, Sword, Trinity, UsageError
from forge.algorithms import IQL, PPO
from tests.envs.toys import LINE, Fixed
from tests.fixtures.users import Small
from tests.helpers import run
from tests.trinity.skills import Cue


class Tiny(Policy):
    state_size = 3

    def __init__(self, spec):
        super().__init__()
        self.spec, self.cell = spec, nn.GRUCell(spec.input_size, 3)
        self.head = nn.Linear(3, spec.output_size + 2)

    def forward(self, inputs):
        state = self.cell(self.spec.flatten(inputs.obs), inputs.state)
        found = self.head(state)
        return Outputs(found[:, 2:], found[:, 0], state, {"guess": found[:, 1]})


def test_a_sword_can_add_a_loss_on_the_policys_extras_and_log_it(native):
    class Guessing(Sword):
        def loss(self, batch, outputs):
            error = (outputs.extras["guess"] - 5).square().mean()
            self.log("guess_error", error, batch.population)
            return super().loss(batch, outputs) + error

    own = {"all": {"policy": Tiny, "lr": 0.05}}
    smith = native(
        env=Cue,
        env_kwargs={"length": 3},
        horizon=12,
        trinity=Trinity(sword=Guessing),
        per_population=own,
    )
    first, last = smith.run(), run(smith, 6)
    assert first["guess_error"] > 5 and last["populations"]["all"]["guess_error"] < 0.2


def test_a_sword_can_change_the_actions(native):
    class Stubborn(Sword):
        def act(self, turn):
            choice = super().act(turn)
            choice.choices[:] = 2
            return choice

    class Recorded(Fixed):
        def taken(self):
            return set(self.actions)

    smith = native(env=lambda: Recorded(LINE, np.zeros(1)), trinity=Trinity(sword=Stubborn))
    smith.step()
    assert smith.call_envs("taken") == [{2}, {2}] and smith.pantheon.agent_steps == 0


class Helped(Sword):
    def losses(self): ...

    def _gradient(self): ...

    gradient = None

    def acts(self):
        return 0

    def loss(self, batch, outputs):
        return super().loss(batch, outputs) + sum(self.acts() for _ in range(2))


def test_a_helper_with_a_name_like_a_hooks_is_no_slip(native):
    assert native(trinity=Trinity(sword=Helped)).run()["update"] == 1


def test_a_loss_that_evolution_strategies_never_call_gets_a_warning(native, caplog):
    native(algorithm="es", trinity=Trinity(sword=Helped))
    assert "Helped.loss is not called" in caplog.text


@pytest.mark.parametrize(
    ("base", "slip", "meant"),
    [
        (Trinity, "God", "god"),
        (Trinity, "buildPolicy", "build_policy"),
        (Sword, "gradient", "gradients"),
        (God, "asign", "assign"),
        (PPO, "reward", "rewards"),
        (PPO, "los", "loss"),
        (PPO, "default", "defaults"),
        (IQL, "epsilom", "epsilon"),
    ],
)
def test_a_misspelt_override_is_refused(native, base, slip, meant):
    slipped = type("Slipped", (base,), {slip: lambda self: None, "__module__": __name__})
    if base in (Sword, God):
        slipped = Trinity(**{base.__name__.lower(): slipped})
    with pytest.raises(UsageError, match=rf"Slipped\.{slip}\. Is it '{meant}'\?"):
        native(**{"algorithm" if base in (PPO, IQL) else "trinity": slipped})


class Loading(Sword):
    def load_broadcast(self, path): ...


class Counting(God):
    def assign(self, slots):
        self.births, self.ticks_played = len(slots), 0
        return super().assign(slots)


class Drawing(Sword):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._generator = np.random.default_rng(0)


class Listing(Pantheon):
    learners = ()


@pytest.mark.parametrize(
    ("trinity", "named"),
    [
        (Trinity(sword=Loading), r"Loading\.load_broadcast .* forge\.Sword"),
        (Trinity(god=Counting), r"Counting\.ticks_played .* forge\.God"),
        (Trinity(sword=Drawing), r"Drawing\._generator .* forge\.Sword"),
        (Trinity(pantheon=Listing), r"Listing\.learners .* forge\.Pantheon"),
    ],
)
def test_a_name_of_the_roles_protocol_is_refused_in_a_subclass(native, trinity, named):
    with pytest.raises(UsageError, match=named):
        native(trinity=trinity)


def test_a_runner_may_override_its_documented_methods_only(tmp_path):
    class Timed(Native):
        def run(self):
            self.ticks = self.state["runs"] = 1
            return super().run()

    class Clashing(Timed):
        def save(self):
            self.realms = []

    config = Config(env="gym:CartPole-v1", envs=2, horizon=4, ray="local", run_dir=tmp_path)
    with pytest.raises(UsageError, match=r"Clashing\.realms"):
        Clashing(config)
    with Timed(config) as smith:
        assert smith.run()["update"] == 1


def test_the_name_of_a_batchs_field_is_no_excuse(native):
    class Bonus(PPO):
        def reward(self, batch): ...

        def loss(self, batch, outputs):
            return super().loss(batch, outputs) + batch.reward.mean()

    with pytest.raises(UsageError, match="Is it 'rewards'"):
        native(algorithm=Bonus)


def test_recurrent_is_refused_for_a_policy_without_memory(native):
    with pytest.raises(UsageError, match="Small has no state_size"):
        native(env="gym:CartPole-v1", recurrent=True, per_population={0: {"policy": small}})


def small(spec):
    return Small(spec, 4)
