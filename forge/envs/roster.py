"""Sort a wrapped environment's agents into teams, and find the team of a newcomer."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from forge.envs import snapshots
from forge.envs.base import Team
from forge.envs.games import Agent, Game
from forge.envs.masks import without_mask
from forge.errors import EnvError, UsageError
from forge.spaces import ActionLayout, Layout

DISCOVERY_SEED = 0
MOST_RESERVED = 1024
"""A longer `possible_agents` is a supply of ids, and gets no slot for each."""
MOST_PREFIXES = 8
"""More prefixes than this among undeclared agents means that the ids are arbitrary."""


@dataclass(frozen=True)
class Roster:
    """What one trial reset showed. It is found once and sent to every process."""

    teams: tuple[Team, ...]
    own_spaces: tuple[spaces.Space, ...]
    """Each team's observation space as the environment states it, mask included."""
    reserved: bool
    """Whether the slots are named after the agents, or form a pool in each team."""
    why_not_saved: str | None

    def team_of(self, game: Game, agent: Agent) -> int:
        """The team with the agent's spaces, and with its prefix if there is one."""
        observation_space, action_space = game.spaces(agent)
        seen = without_mask(observation_space)
        fitting = [
            index
            for index, team in enumerate(self.teams)
            if team.action_space == action_space and _equal(team.observation_space, seen)
        ]
        if not fitting:
            raise EnvError(
                f"it has spaces that no agent had at start-up ({seen} and {action_space}). "
                "List it in possible_agents, or have one like it alive after reset"
            )
        named = (i for i in fitting if self.teams[i].name.split("#")[0] == prefix(agent))
        return next(named, fitting[0])

    def no_room(self, team: int) -> str:
        """Why a newcomer has no slot, and the fix."""
        name, size = self.teams[team].name, len(self.teams[team].agents)
        fix = "Raise the limit with --slots"
        if self.reserved:
            fix = "List every agent in possible_agents, or drop that list and set --slots"
        return (
            f"all {size} slots of team '{name}' are taken "
            f"(an agent keeps its slot until it is terminated or truncated). {fix}"
        )


def discover(game: Game, slots: int) -> Roster:
    """Reset the game once and make a team for each name prefix and pair of spaces."""
    living = game.start(DISCOVERY_SEED).living
    declared = game.possible_agents()
    is_supply = len(declared) > max(MOST_RESERVED, slots, 4 * len(living))
    reserved = bool(declared) and not is_supply and set(living) <= set(declared)
    agents = list(dict.fromkeys([*declared, *living]))
    arbitrary = not reserved and len(set(map(prefix, agents))) > MOST_PREFIXES
    name_of = (lambda agent: "agent") if arbitrary else prefix
    if is_supply:
        agents = list(dict.fromkeys([*{name_of(a): a for a in declared}.values(), *living]))
    if not agents:
        raise EnvError("The environment has no agents after reset, and no possible_agents.")

    teams, own_spaces = [], []
    names: Counter[str] = Counter()
    for (name, observation, action), members in _sort(game, agents, name_of).items():
        names[name] += 1
        name += f"#{names[name]}" if names[name] > 1 else ""
        slot_names = [str(agent) for agent in members]
        if not reserved:
            size = max(slots, len(members)) if declared else slots
            slot_names = [f"{name}_{index}" for index in range(size)]
        teams.append(Team(name, observation.space, action.space, tuple(slot_names)))
        own_spaces.append(game.spaces(members[0])[0])
    why_not_saved = snapshots.why_not_saved(game.env, agents)
    return Roster(tuple(teams), tuple(own_spaces), reserved, why_not_saved)


def prefix(agent: Agent) -> str:
    """'red_0' is on the side 'red'."""
    return str(agent).rstrip("0123456789_- ") or "agent"


def _sort(
    game: Game, agents: Sequence[Agent], name_of: Callable[[Agent], str]
) -> dict[tuple[str, Layout, ActionLayout], list[Agent]]:
    members: dict[Any, list[Agent]] = {}
    for agent in agents:
        observation_space, action_space = game.spaces(agent)
        try:
            layouts = Layout(without_mask(observation_space)), ActionLayout(action_space)
        except UsageError as error:
            raise EnvError(f"Agent '{agent}': {error}") from None
        members.setdefault((name_of(agent), *layouts), []).append(agent)
    return members


def _equal(known: spaces.Space, other: spaces.Space) -> bool:
    # Comparing boxes is slow, and most newcomers have the very same bounds.
    if isinstance(known, spaces.Box) and isinstance(other, spaces.Box):
        bounds = zip((known.low, known.high), (other.low, other.high), strict=True)
        return known.shape == other.shape and all(a.tobytes() == b.tobytes() for a, b in bounds)
    return known == other
