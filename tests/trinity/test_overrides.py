"""The roles that users override."""

import numpy as np
from torch import nn

from forge import God, Outputs, Policy, Sword, Trinity
from tests.envs.toys import LINE, Fixed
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


def test_a_misspelt_override_is_named_and_a_helper_is_not(native, caplog):
    class Helped(Sword):
        def gradient(self, round): ...

        def losses(self): ...

        def logs(self): ...

        def loss(self, batch, outputs):
            return super().loss(batch, outputs)

    class Slipped(Trinity):
        Sword = sword = Helped
        God = God

        def buildPolicy(self, config, spec): ...

    native(trinity=Slipped)
    assert caplog.messages == [
        "Forge does not use Slipped.God. Is it 'god'?",
        "Forge does not use Slipped.buildPolicy. Is it 'build_policy'?",
        "Forge does not use Helped.gradient. Is it 'gradients'?",
    ]
