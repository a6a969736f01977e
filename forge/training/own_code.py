"""What start-up checks about a user's own policy and reward hook."""

import contextlib
import logging

import numpy as np

from forge.algorithms.base import Algorithm
from forge.cluster import generators
from forge.envs.base import Env
from forge.errors import UsageError
from forge.models.independence import mixes_rows
from forge.models.model import Model
from forge.play.lineup import Lineup

log = logging.getLogger(__name__)


def check_own_code(
    lineup: Lineup, models: dict[int, Model], algorithm: Algorithm, probe: Env
) -> None:
    if algorithm.pairs and type(algorithm).rewards is not Algorithm.rewards:
        raise UsageError(
            f"{type(algorithm).__name__}.rewards would have no effect, since this algorithm "
            "learns from the lives' scores. Change score instead."
        )
    own = {i: model for i, model in models.items() if i < len(lineup.players)}
    for index, model in own.items():
        if model.by_team:
            _check_team(lineup, index, type(model.policy).__name__, algorithm, probe)
    for model in {type(one.policy): one for one in own.values() if not one.is_default}.values():
        _warn_of_mixing(model)


def _check_team(
    lineup: Lineup, population: int, name: str, algorithm: Algorithm, probe: Env
) -> None:
    if algorithm.pairs and lineup.players[population].learns:
        raise UsageError(
            f"{name} takes a team together, and algorithm={algorithm.name} deals a team's agents "
            "to different copies of the policy."
        )
    if lineup.config.topology == "sharded":
        raise UsageError(f"{name} takes a team together, and topology=sharded splits teams.")
    worlds = np.resize(lineup.seats, (lineup.config.envs, len(probe.agents)))
    if not any((np.bincount(probe.team[seats == population]) > 1).any() for seats in worlds):
        log.warning(
            f"{name} takes a team together, but population '{lineup.players[population].name}' "
            "plays no two agents of one team. Change mapping, populations or the teams."
        )


def _warn_of_mixing(model: Model) -> None:
    mixes = False
    # A policy that cannot be copied, or that refuses made-up observations, may still be sound.
    with contextlib.suppress(Exception), generators.seeded(0):
        mixes = mixes_rows(model)
    if mixes:
        way = "Combine" if model.by_team else "Set by_team = True, and combine"
        log.warning(
            f"In {type(model.policy).__name__}, one agent's outputs depend on unrelated rows of "
            "the batch. Those differ between acting and learning, so the gradients are wrong. "
            f"{way} only rows with the same inputs.team (docs/research.md)."
        )
