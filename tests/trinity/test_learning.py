"""Short runs of the default config and the examples learn."""

import numpy as np
import pytest

import configs
import projekt
from forge import load
from tests.helpers import run


@pytest.mark.parametrize(("lr", "learns"), [(3e-3, True), (0, False)])
def test_a_short_run_learns_to_survive_but_not_with_lr_0(native, lr, learns):
    lifetime = run(native(agents=64, populations=1, envs=4, horizon=16, hidden=64, lr=lr), 20)[
        "lifetime"
    ]
    assert lifetime > 40 if learns else lifetime < 15


def test_the_original_algorithm_learns(native):
    smith = native(configs.Original, populations=1, envs=2, batch_lives=64)
    assert run(smith, 60)["lifetime"] > 30


def test_the_example_project_learns_targeting(native):
    """It trains in the combat world. Paid to pick the one weak agent in view, it learns to."""
    import gymnasium

    from forge.envs.survival import Survival
    from forge.survival_layout import HEALTH, PRESENT

    assert run(native(projekt.Attentive, envs=2, populations=1), 20)["lifetime"] > 20
    team = Survival(combat=True).teams[0]

    class Weakest(gymnasium.Env):
        observation_space, action_space = team.observation_space, team.action_space

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            spaces = self.observation_space
            seen = {key: np.zeros(box.shape, box.dtype) for key, box in spaces.items()}
            others = seen["others"]
            self.weakest = self.np_random.integers(len(others))
            others[:, PRESENT], others[:, HEALTH] = 1, spaces["others"].high[0, HEALTH]
            others[self.weakest, HEALTH] = 1
            return seen, {}

        def step(self, action):
            reward = float(action[2] == self.weakest)
            return self.reset()[0], reward, True, False, {}

    def hits():
        agent, env = load(smith.run_dir, seed=0), Weakest()
        return sum(env.step(agent.act(env.reset(seed)[0]))[1] for seed in range(100))

    plain = {"combat": False, "filter_observations": False}
    smith = native(projekt.Attentive, env=Weakest, envs=8, horizon=16, hidden=16, **plain)
    assert hits() < 25  # one in 8, by chance
    run(smith, 15)
    smith.close()
    assert hits() > 80
