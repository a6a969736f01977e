"""Value decomposition networks (Sunehag et al., 2017): a team's Q is the sum of its agents'."""

import numpy as np
import torch
from torch import Tensor

from forge.algorithms.iql import IQL
from forge.experience.minibatches import Batch
from forge.experience.replay_buffer import team_ticks
from forge.experience.returns import NOTHING
from forge.experience.rollout import Rollout, take
from forge.models.model import Model


class VDN(IQL):
    """The summed Q of a team's agents at one tick is fitted to the sum of their returns.

    The target bootstraps from those of them that live on. So an agent that dies adds nothing more,
    while its last action is still credited with the others' future. A newborn does not count.
    """

    by_team = True
    explore_steps = 100_000
    defaults = IQL.defaults | {"agent_index": True, "anneal_steps": None}

    def mix(
        self, model: Model, q: Tensor, team: Tensor, obs: dict[str, Tensor], target: bool = False
    ) -> Tensor:
        """Each row's team's Q [N], from the agents' own [N]. `team` [N] counts from 0."""
        return torch.zeros_like(q).index_add(0, team, q)[team]

    def predict(self, batch: Batch, q: Tensor) -> Tensor:
        return self.mix(self.models[batch.population], q, batch.team_tick, batch.obs)

    @torch.no_grad()
    def set_targets(self, population: int, sample: Rollout) -> None:
        model, team_of = self.models[population], team_ticks(sample)
        teams = team_of.max() + 1

        def mixed(values: np.ndarray, rows: np.ndarray, team: np.ndarray) -> np.ndarray:
            """The target mix [teams] of `values[rows]`. It is 0 for a team without rows."""
            result = np.zeros(teams, np.float32)
            if len(rows):
                q = model.tensor(values[rows])
                numbers = model.tensor(np.unique(team, return_inverse=True)[1])
                obs = model.tensors(take(sample.obs, rows))
                result[team] = self.mix(model, q, numbers, obs, target=True).cpu().numpy()
            return result

        taken, best = self.target_values(population, sample)
        acted = np.flatnonzero(sample["closed"])
        lived_on = acted[sample["following"][acted] != NOTHING]
        after = sample["following"][lived_on]
        now, later = mixed(taken, acted, team_of[acted]), mixed(best, after, team_of[lived_on])
        reward = np.bincount(team_of[acted], sample["reward"][acted], teams)
        errors = reward + self.config.gamma * later - now

        following = _same_lives(team_of[lived_on], team_of[after], np.bincount(team_of))
        closed = np.bincount(team_of[acted], minlength=teams) > 0
        sample["value"][:] = now[team_of]
        sample["advantage"][:] = self.traced(errors, following, closed)[team_of]


def _same_lives(before: np.ndarray, after: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each team at a tick, the later one that is just its survivors, or NOTHING: [teams].

    A life goes from team `before[i]` to team `after[i]`. Traces stop where there is no such team.
    """
    following = np.full(len(sizes), NOTHING)
    following[before] = after
    survivors = np.bincount(before, minlength=len(sizes))
    together = np.bincount(before, after == following[before], len(sizes))
    return np.where((together == survivors) & (sizes[following] == survivors), following, NOTHING)
