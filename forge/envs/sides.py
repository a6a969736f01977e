"""Reads a declaration of sides: which agents win or lose together."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from forge.config import found
from forge.errors import UsageError, suggest
from forge.text import listed

_FORMS = """all, teams, agents, or a mapping such as '{"red": ["knight", "archer_0"], ...}'"""
_MANY = list | tuple | set


def side_labels(sides: Any, teams: Sequence[Any]) -> list[str]:
    """The name of the side of each agent of these `Team`s.

    `sides` is "all", "teams", "agents", a function of an agent's name, or a mapping: from each
    side to its agents and teams, or from each agent or team to its side. With None each
    team is a side, but "agent#2" stays with "agent", from which only its spaces part it.
    """
    agents = [(str(agent), team.name) for team in teams for agent in team.agents]
    if sides is None:
        return [re.sub(r"(?<=.)#\d+$", "", team) for _, team in agents]
    if sides == "all":
        return [teams[0].name if len(teams) == 1 else "all"] * len(agents)
    if sides in ("teams", "agents"):
        return [team if sides == "teams" else agent for agent, team in agents]
    if isinstance(sides, Mapping):
        return _mapped(sides, agents)
    if callable(sides) or (isinstance(sides, str) and ":" in sides):
        try:
            function = found(sides)
        except UsageError as error:
            raise UsageError(f"sides must be {_FORMS}, or name a function. {error}") from None
        return [str(function(agent)) for agent, _ in agents]
    raise UsageError(f"sides must be {_FORMS}, not {sides!r}.")


def _mapped(sides: Mapping[Any, Any], agents: list[tuple[str, str]]) -> list[str]:
    """`agents` has each one's name and team. An agent's own entry goes before its team's."""
    known = dict.fromkeys(name for pair in agents for name in pair)
    if not all(isinstance(value, _MANY | str | int) for value in sides.values()):
        raise UsageError(f"sides must be {_FORMS}, not {dict(sides)!r}.")
    has_lists = any(isinstance(value, _MANY) for value in sides.values())
    if has_lists or not any(str(key) in known for key in sides):
        lists = {side: one if isinstance(one, _MANY) else [one] for side, one in sides.items()}
        entries = [(str(one), str(side)) for side, members in lists.items() for one in members]
    else:
        entries = [(str(member), str(side)) for member, side in sides.items()]
    side_of: dict[str, str] = {}
    for member, side in entries:
        if not side.strip():
            raise UsageError(f"sides puts '{member}' on a side without a name. Give it one.")
        if member not in known:
            raise UsageError(
                f"sides names '{member}', which is no agent or team. There are "
                f"{listed(list(known))}.{suggest(member, known)}"
            )
        if side_of.setdefault(member, side) != side:
            raise UsageError(f"sides puts '{member}' on both '{side_of[member]}' and '{side}'.")
    for agent, team in agents:
        if agent not in side_of and team not in side_of:
            raise UsageError(f"sides gives '{agent}' no side. Name it, or its team '{team}'.")
    return [side_of[agent if agent in side_of else team] for agent, team in agents]
