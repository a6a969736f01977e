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
            # The halves of a pair sit in neighbouring worlds. In one world they might share
            # their reward, and then there would be no difference to learn from.
            world = np.unique(slots // len(env.agents), return_inverse=True)[1]
            half = (world if world[-1] else np.arange(len(slots))) % 2
            pairs = min(config.es_pairs, *np.bincount(half, minlength=2).tolist())
            if not pairs:
                raise UsageError(f"algorithm=es needs two slots for '{player.name}'. Raise envs.")
            for sign in 0, 1:
                own = slots[half == sign]
                seats[own] = len(players) + 2 * (np.arange(len(own)) % pairs) + sign
            players += [_copy(cast, index, f"{player.name}/{copy}") for copy in range(2 * pairs)]
    return Cast(config, players, seats)


def _copy(cast: Cast, source: int, name: str) -> Player:
    changes = {"name": name, "learns": False, "saved": None, "guest": True, "source": source}
    return dataclasses.replace(cast.players[source], **changes)  # type: ignore[arg-type]
