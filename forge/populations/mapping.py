"""Works out a run's populations: who plays which slot, and with which options."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forge.config import Config, Setting, found, need, preset_of
from forge.envs.base import Env
from forge.errors import UsageError, suggest

_OPTIONS = {
    "lr": Config.fields["lr"],
    "entropy": Config.fields["entropy"],
    "frozen": Setting(bool, False, "never changes its weights"),
    "init_from": Setting(str, None, "the RUN that its weights start from"),
    "policy": Setting(object, None, "builds its policy from a Spec"),
    "script": Setting(object, None, "random, forager or a function"),
}


def makes_teams(config: Config) -> bool:
    """Whether the world makes a team of equal agents for each population."""
    return "populations" in preset_of(config).keywords


def divide(config: Config, env: Env) -> tuple[list[str], np.ndarray]:
    """The populations' names, and the seats: a population per slot, repeated over all slots."""
    teams = env.team[: len(env.agents)]
    count, mapping = config.populations, need(config.mapping)
    own_teams = makes_teams(config)
    if mapping == "spaces" and (own_teams or count == len(env.teams) > 1):
        mapping = "team"
    if mapping == "spaces" and count is not None and count > len(env.groups) == 1:
        # With fewer agents than populations, the seats run over several worlds.
        slots = max(count, len(teams))
        return [str(index) for index in range(count)], np.arange(slots) * count // slots

    if mapping == "spaces":
        members = [
            [t.name for t, g in zip(env.teams, env.group_of_team, strict=True) if g == group]
            for group in env.group_of_team
        ]
        labels = ["+".join(members[team]) for team in teams]
    elif mapping == "team":
        labels = [env.teams[team].name for team in teams]
    elif mapping == "agent":
        labels = list(map(str, env.agents))
    else:
        function = found(mapping)
        labels = [str(function(agent)) for agent in env.agents]
    names = list(dict.fromkeys(labels))
    seats = np.array([names.index(label) for label in labels])
    shared = np.zeros_like(seats) if count == 1 else seats
    _refuse_mixed_spaces(env, shared)
    if count not in (None, len(names)) and not own_teams:
        raise UsageError(
            f"populations is {count}, but the mapping gives {len(names)}: {', '.join(names)}. "
            "Leave populations out, or change mapping."
        )
    return names, seats


def seating(seats: np.ndarray, env: Env, first_world: int = 0) -> np.ndarray:
    """Each slot's population, in a batch that starts at the run's world `first_world`."""
    return seats[(first_world * len(env.agents) + np.arange(env.slots)) % len(seats)]


def options_of(config: Config, name: str, index: int) -> dict[str, Any]:
    """One population's entry in `per_population`, by name or by whole-number index, checked."""
    entry = config.per_population.get(name, config.per_population.get(index, {}))
    if not isinstance(entry, dict):
        raise UsageError(f"per_population['{name}'] must be a dict such as {{'lr': 0.001}}.")
    for key in entry:
        if key not in _OPTIONS:
            raise UsageError(f"'{key}' is not a population's option.{suggest(str(key), _OPTIONS)}")
    return {key: _OPTIONS[key].read(f"{key} of '{name}'", value) for key, value in entry.items()}


def refuse_unknown_populations(config: Config, names: Sequence[str]) -> None:
    for key in config.per_population:
        if key not in names and key not in range(len(names)):
            raise UsageError(
                f"per_population names {key!r}, but the populations are {', '.join(names)}."
                + suggest(str(key), names)
            )


def _refuse_mixed_spaces(env: Env, seats: np.ndarray) -> None:
    first_of: dict[int, int] = {}
    for agent, seat in enumerate(seats.tolist()):
        first = first_of.setdefault(seat, agent)
        if env.group[agent] != env.group[first]:
            raise UsageError(
                f"Agents '{env.agents[first]}' and '{env.agents[agent]}' have different spaces, "
                "so they cannot share a population. Change populations or mapping."
            )
