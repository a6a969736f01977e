"""Players that are no populations: the league's opponents, and perturbed copies for evolution."""

import dataclasses

import numpy as np

from forge.envs.base import Env
from forge.errors import UsageError
from forge.trinity.cast import Cast
from forge.trinity.players import BASELINES, Player, scripted


def with_guests(cast: Cast, env: Env) -> Cast:
    """The cast that plays in training. The populations keep their indices."""
    if cast.config.algorithm == "es":
        return _with_perturbations(cast, env)
    if cast.config.league:
        if len(env.agents) == 1:
            raise UsageError("league needs an environment with more than one agent.")
        return Cast(cast.config, cast.players + _league(cast), cast.seats)
    return cast


def _league(cast: Cast) -> list[Player]:
    learners = [index for index, player in enumerate(cast.players) if player.learns]
    guests = []
    for seat in range(max(cast.config.league_size, len(learners))):
        guests.append(_copy(cast, learners[seat % len(learners)], f"snapshot{seat}"))
    specs = [cast.players[index].spec for index in learners]
    groups = {(spec.observations, spec.actions): spec for spec in specs}.values()
    for spec in groups:
        for baseline in BASELINES if cast.config.built_in else ("random",):
            name = baseline if len(groups) == 1 else f"{baseline}-{spec.population}"
            guests.append(dataclasses.replace(scripted(name, spec, baseline), guest=True))
    return guests


def _with_perturbations(cast: Cast, env: Env) -> Cast:
    """Deal each learner's slots, over all worlds, to pairs of perturbed copies."""
    config, players = cast.config, list(cast.players)
    seats = np.resize(cast.seats, config.envs * len(env.agents))
    for index, player in enumerate(cast.players):
        if player.learns:
            slots = np.flatnonzero(seats == index)
            count = 2 * min(config.es_pairs, len(slots) // 2)
            if not count:
                raise UsageError(f"algorithm=es needs two slots for '{player.name}'. Raise envs.")
            seats[slots] = len(players) + np.arange(len(slots)) % count
            players += [_copy(cast, index, f"{player.name}/{number}") for number in range(count)]
    return Cast(config, players, seats)


def _copy(cast: Cast, source: int, name: str) -> Player:
    changes = {"name": name, "learns": False, "saved": None, "guest": True, "source": source}
    return dataclasses.replace(cast.players[source], **changes)  # type: ignore[arg-type]
