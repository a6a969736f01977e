"""Adds the players that play in training only."""

import dataclasses
from pathlib import Path

import numpy as np

from forge.algorithms.base import Algorithm
from forge.envs.base import Env
from forge.errors import UsageError
from forge.play.lineup import Lineup
from forge.populations.copies import league_opponents, seat_copies
from forge.populations.partners import Partner, shared_seats
from forge.text import listed
from forge.training.partner_pool import PartnerPool
from forge.trinity.role import overrides
from forge.trinity.sword import Sword
from forge.trinity.trinity import role_of, trinity_of


@dataclasses.dataclass
class TrainingLineup(Lineup):
    """The populations, which keep their indices, and then the extra players."""

    pool: PartnerPool | None = None

    def store_partners(self, run_dir: Path) -> None:
        """Copy the partners into the run's folder, where a resume takes them from."""
        if self.pool is not None:
            self.pool.store(run_dir)

    def with_partners(self, lineup: Lineup) -> Lineup:
        """The populations' lineup as evaluation in training plays it: beside any partners."""
        partners = [player for player in self.players if isinstance(player, Partner)]
        return dataclasses.replace(lineup, players=[*lineup.players, *partners])


def with_extra_players(lineup: Lineup, algorithm: Algorithm, probe: Env) -> TrainingLineup:
    """The lineup that plays in training."""
    config, players, seats = lineup.config, lineup.players, lineup.seats
    agents, pool = len(probe.agents), None
    if config.partners:
        _refuse_clashes(lineup, algorithm, probe)
        to_fill = _seats_for_partners(lineup, probe)
        pool = PartnerPool(config)
        players = [*players, *pool.players(probe, to_fill)]
    elif algorithm.pairs:
        seats = np.resize(seats, config.envs * agents)
        players = players + seat_copies(players, seats, agents, algorithm.pairs)
    elif config.league:
        players = players + league_opponents(config, players, agents)
    return TrainingLineup(config, players, seats, pool=pool)


def _refuse_clashes(lineup: Lineup, algorithm: Algorithm, probe: Env) -> None:
    config = lineup.config
    if probe.persistent:
        raise UsageError("partners are drawn for each episode, and this world never resets.")
    if algorithm.pairs:
        raise UsageError(
            f"algorithm={algorithm.name} gives the seats to perturbed copies, so it does not work "
            "with partners. Use another algorithm."
        )
    if config.league:
        raise UsageError("league and partners both give the learners' seats away. Choose one.")
    if overrides(sword := role_of(trinity_of(config), "sword"), Sword.act):
        raise UsageError(
            f"{sword.__name__}.act would choose for the partners too. Put your rule into "
            "Algorithm.choose, or leave partners out."
        )


def _seats_for_partners(lineup: Lineup, probe: Env) -> np.ndarray:
    """The indices of the agents that a partner may have to play."""
    learns = np.array([player.learns for player in lineup.players])[lineup.seats]
    # As many worlds as there are seats show every way in which the populations sit.
    shared = shared_seats(np.resize(learns, (len(learns), len(probe.agents))), probe)
    if not shared.any():
        raise UsageError(
            "partners fill the other seats of a learner's side, and no side here has two agents "
            f"that learn. The sides are {listed(probe.side_names)}. If these agents win "
            "together, give --sides all."
        )
    return np.flatnonzero(shared.any(0))
