"""Heterogeneous-agent PPO (Kuba et al., 2022): a side's policies improve one after another."""

from collections.abc import Iterator, Mapping

import numpy as np
from torch import Tensor

from forge.algorithms.ppo import PPO
from forge.algorithms.rounds import Round
from forge.experience.batch import Batch, Joint
from forge.experience.rollout import Rollout
from forge.models.policy import Outputs


class HAPPO(PPO):
    """Heterogeneous-agent PPO: each agent's policy takes its steps while the others rest.

    The order is random. An agent's advantage is multiplied by the compound ratio: how much likelier
    the actions of the agents before it have become in this update. So it answers their new
    policies, not their old ones. The ratio is that of the same tick, so it is 1 where agents take
    turns.

    Each agent has a centralised critic of its own, where the paper has one for all.
    """

    learns_by = "side"
    defaults = {
        "mapping": "agent",
        "critic": "auto",
        "team_reward": 1.0,
        "epochs": 4,
        "minibatches": 2,
    }

    def plan_rounds(self) -> Iterator[Round]:
        """All epochs of one population after those of another, in a new order in each update."""
        generator = np.random.default_rng([self.config.seed, self.agent_steps])
        orders = [generator.permutation(coalition).tolist() for coalition in self.coalitions]
        for turn in range(max(map(len, orders))):
            learning = [order[turn] for order in orders if turn < len(order)]
            for round in super().plan_rounds():
                yield Round(round.epoch, round.minibatch, populations=learning)

    def keep_all(self, rollouts: Mapping[int, Rollout], lagged: bool) -> dict[int, Rollout]:
        self._log_ratios: dict[int, Tensor | None] = {}
        """By population that has had its turn, or has it now: its own by joint tick, once known."""
        self._compound: dict[int, Tensor] = {}
        """By population, the compound ratio at each row of its rollout."""
        return super().keep_all(rollouts, lagged)

    def before_round(self, joint: Joint) -> None:
        """At the start of a population's turn, find the compound ratio of those before it."""
        for population in {*(self.round.populations or ())} & {*joint.populations}:
            if population in self._log_ratios:
                continue
            model = self.models[population]
            total = model.flat.new_zeros(joint.size)
            for earlier in (one for one in joint.populations if one in self._log_ratios):
                total += self._log_ratio(joint, earlier)
            compound = model.flat.new_ones(joint.rollout(population).size)
            compound[joint.rows(population)] = total.exp()[joint.tick(population)]
            self._compound[population], self._log_ratios[population] = compound, None

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        compound = self._compound[batch.population][batch.joint.rows(batch.population)]
        self.log("compound_ratio", compound.mean(), batch.population)
        batch.advantage = batch.advantage * compound
        return super().loss(batch, outputs)

    def _log_ratio(self, joint: Joint, population: int) -> Tensor:
        """log(new policy / old policy) of a population's actions [joint ticks], after its turn."""
        if (known := self._log_ratios[population]) is None:
            batch = joint.batch(population)
            log_prob, _ = self.log_prob_and_entropy(batch, joint.outputs(population))
            known = self._log_ratios[population] = joint.sum(
                {population: log_prob - batch.log_prob}
            )
        return known
