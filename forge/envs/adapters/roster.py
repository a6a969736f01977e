"""Sort a wrapped environment's agents into teams, and find the team of a newcomer."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from forge.envs.adapters import snapshots
from forge.envs.adapters.games.game import Agent, Fault, Game, Report
from forge.envs.adapters.reading import Reading, declares_short_mask, text_keys
from forge.envs.adapters.writing import loss_in_cast
from forge.envs.base import Team
from forge.envs.masks import split_observation, undecided, without_mask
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
    reserved: bool
    """Whether the slots are named after the agents, or form a pool in each team."""
    arbitrary: bool
    """Whether the ids have no prefixes to go by."""
    why_not_saved: str | None
    reading: Reading
    calls_masks: bool
    """Whether the legal actions come from a method or an attribute."""
    declares_mask: bool
    """Whether an observation space has a key "mask" that is the legal actions."""
    notes: tuple[str, ...]
    """Where the policy sees something else than the space declares."""

    def instruct(self, game: Game) -> None:
        """Have a game read its environment as the trial did."""
        game.as_released, game.mask_key = self.reading.as_released, bool(self.reading.mask_key)
        if not self.calls_masks:
            game.mask_source = None

    def team_of(self, game: Game, agent: Agent) -> int:
        """The team with the agent's spaces, and with its prefix if there is one."""
        observation_space, action_space = game.spaces(agent)
        seen = self.reading.seen(observation_space, action_space)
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

    def may_be_agent(self, game: Game, key: Any) -> bool:
        if self.reserved:
            return key in game.possible_agents()
        return self.arbitrary or any(t.name.split("#")[0] == prefix(key) for t in self.teams)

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


def discover(game: Game, slots: int, reading: Reading) -> Roster:
    """Reset the game once and make a team for each name prefix and pair of spaces."""
    report = game.start(DISCOVERY_SEED)
    living, has_masks = report.living, _has_masks(report)
    offered = None if reading.as_released or has_masks else _offered_masks(game, report)
    if reading.mask_key is None and (has_masks or offered):  # so "mask" is something else
        reading = dataclasses.replace(reading, mask_key=False)
    floats = frozenset(() if reading.as_released else _lossy_paths(game, report, reading))
    reading = dataclasses.replace(reading, floats=floats)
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

    teams = []
    names: Counter[str] = Counter()
    alike = _sort(game, agents, name_of, reading)
    for (name, observation, action), members in alike.items():
        names[name] += 1
        name += f"#{names[name]}" if names[name] > 1 else ""
        slot_names = [str(agent) for agent in members]
        if not reserved:
            size = max(slots, len(members)) if declared else slots
            slot_names = [f"{name}_{index}" for index in range(size)]
        teams.append(Team(name, observation.space, action.space, tuple(slot_names)))
    why_not_saved = snapshots.why_not_saved(game.env, agents)
    pairs = {agent: game.spaces(agent) for agent, *_ in alike.values()}
    masked = [agent for agent, pair in pairs.items() if declares_short_mask(*pair)]
    if masked and reading.mask_key is None:
        raise Fault(masked[0], undecided("observation key", ActionLayout(pairs[masked[0]][1])))
    texts = {key for seen, _ in pairs.values() for key in text_keys(without_mask(seen))}
    widened = [".".join(map(str, path)) or Layout.root for path in floats]
    notes = (
        *(f"'{key}' is text, and is left out of what the policy sees" for key in sorted(texts)),
        *(
            f"'{key}' does not fit its Box's dtype, and is read as floats"
            for key in sorted(widened)
        ),
    )
    masks = offered is not None, bool(masked and reading.mask_key)
    return Roster(tuple(teams), reserved, arbitrary, why_not_saved, reading, *masks, notes)


def prefix(agent: Agent) -> str:
    """'red_0' is on the side 'red'."""
    return str(agent).rstrip("0123456789_- ") or "agent"


def _has_masks(report: Report) -> bool:
    masks = (split_observation(o, report.infos.get(a))[1] for a, o in report.observations.items())
    return any(mask is not None for mask in masks)


def _offered_masks(game: Game, report: Report) -> list[Any] | None:
    """The first masks from a method or an attribute, or None if the game has neither."""
    try:
        masks = game.masks(report.observations) if game.mask_source else None
    except NotImplementedError:  # a base class's
        return None
    return None if masks is None else [mask for mask in masks.values() if mask is not None]


def _lossy_paths(game: Game, report: Report, reading: Reading) -> Iterator[tuple[Any, ...]]:
    """The integer Boxes that cannot hold the first observations."""
    for agent, observation in report.observations.items():
        # Whatever is wrong here is found again, and named, when the game is played.
        with contextlib.suppress(UsageError):
            for leaf in Layout(reading.seen(*game.spaces(agent))).leaves:
                array = leaf.take(split_observation(observation)[0])
                if not leaf.categorical and loss_in_cast(leaf, array):
                    yield leaf.path


def _sort(
    game: Game, agents: Sequence[Agent], name_of: Callable[[Agent], str], reading: Reading
) -> dict[tuple[str, Layout, ActionLayout], list[Agent]]:
    members: dict[Any, list[Agent]] = {}
    for agent in agents:
        observation_space, action_space = game.spaces(agent)
        try:
            layouts = (
                Layout(reading.seen(observation_space, action_space)),
                ActionLayout(action_space),
            )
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
