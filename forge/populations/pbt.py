"""Population-based training: the worst populations start again from the best."""

from typing import Any

import numpy as np

from forge.populations.learner import Learner

REPLACED_SHARE = 0.25
PERTURBATIONS = (0.8, 1.25)


def exploit_and_explore(
    learners: dict[int, Learner], scores: dict[int, float], generator: np.random.Generator
) -> dict[int, int]:
    """Overwrite the worst quarter of each family, and give each heir's parent."""
    parents = {}
    for family in families(learners):
        ranked = sorted((index for index in family if index in scores), key=scores.__getitem__)
        count = max(1, int(REPLACED_SHARE * len(ranked)))
        for heir in ranked[:count]:
            parent = int(generator.choice(ranked[-count:]))
            if scores[parent] > scores[heir]:
                _inherit(learners[heir], learners[parent], generator)
                parents[heir] = parent
    return parents


def families(learners: dict[int, Learner]) -> list[list[int]]:
    """The populations that can take each other's weights."""
    found: dict[object, list[int]] = {}
    for index, learner in learners.items():
        policy, spec = learner.model.policy, learner.model.spec
        shapes = tuple((name, tensor.shape) for name, tensor in policy.state_dict().items())
        found.setdefault((type(policy), spec.observations, spec.actions, shapes), []).append(index)
    return [family for family in found.values() if len(family) > 1]


def _inherit(heir: Learner, parent: Learner, generator: np.random.Generator) -> None:
    heir.model.restore(parent.model.export())
    state: Any = parent.optimiser.get_state()
    heir.optimiser.set_state(state)
    heir.lr = parent.lr * float(generator.choice(PERTURBATIONS))
    heir.entropy = parent.entropy * float(generator.choice(PERTURBATIONS))
