"""Gymnasium and PettingZoo environments as one `Env`, with a world for each."""

import contextlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from forge.envs import reach, snapshots
from forge.envs.base import Env
from forge.envs.games import Agent, Game, Report
from forge.envs.masks import flat_mask, join_observation, split_observation
from forge.envs.packing import pack, unpack
from forge.envs.roster import Roster
from forge.envs.seating import MOST_INFOS, Seating
from forge.envs.validate import message
from forge.errors import EnvError
from forge.spaces import Table


class Adapter(Env):
    """Gives each life a slot, copies what the games report, and restarts finished episodes."""

    def __init__(self, games: Sequence[Game], roster: Roster) -> None:
        super().__init__(roster.teams, len(games))
        self.games, self.roster = list(games), roster
        self.envs = [game.env for game in games]
        """The wrapped environments, one per world."""
        self.screen: Callable[[Agent, int, Any], Any] | None = None
        """If set, it gets each (agent, team, observation) and returns the observation to store."""
        self._size = len(self.agents)
        self._team_of_seat = self.team[: self._size].tolist()
        self._seat_named = {name: seat for seat, name in enumerate(self.agents)}
        self._names = list(self.agents) * self.worlds
        self._seatings = [Seating() for _ in games]
        self._blank = [layout.allocate(1) for layout in self.obs_layouts]
        self._states = reach.GlobalStates(self.envs)
        self._tick = 0
        self._has_masks = False
        layouts = [layout.description for layout in self.obs_layouts + self.action_layouts]
        self._signature = zlib.crc32(repr((self.agents, layouts)).encode())

    def reset(self, seed: int) -> None:
        self._tick = 0
        self._begin_tick()
        self.alive[:] = False
        self._seatings = [Seating(int(seed) + world) for world in range(self.worlds)]
        for world in range(self.worlds):
            self._restart(world)

    def step(self, actions: Sequence[Table]) -> None:
        self._tick += 1
        self._begin_tick()
        readers = [self._reader(team, table) for team, table in enumerate(actions)]
        for world, (game, seating) in enumerate(zip(self.games, self._seatings, strict=True)):
            first, moves = world * self._size, dict(seating.fillers)
            for agent in seating.moving:
                seat = seating.seats[agent]
                moves[agent] = readers[self._team_of_seat[seat]](first + seat)
            report = game.advance(moves)
            self._settle(world, report)
            if report.living:
                self._show(world, report)
                continue
            # After a termination nothing is bootstrapped, and some games have no state left.
            with contextlib.suppress(*([] if any(report.ended.values()) else [Exception])):
                self._states.keep_final(world)
            self._restart(world)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def global_state(self) -> np.ndarray | None:
        return self._states.current()

    def final_global_state(self) -> np.ndarray | None:
        return self._states.final()

    def render(self, world: int = 0) -> np.ndarray | None:
        return reach.picture(self.envs[world])

    def call(self, method: str, *args: object, **kwargs: object) -> list[object]:
        return [reach.method(env, method)(*args, **kwargs) for env in self.envs]

    def agent_name(self, slot: int) -> str:
        return self._names[slot]

    def raw_observation(self, slot: int) -> Any:
        """A slot's observation as a value of the environment's own space, mask included."""
        team = self.team[slot]
        seen = self.obs_layouts[team].read(self.obs[team], slot)
        return join_observation(self.roster.own_spaces[team], seen, self.masks[team][slot])

    @property
    def why_not_saved(self) -> str | None:
        return self.roster.why_not_saved

    def get_state(self, world: int) -> Table:
        if not self._seatings[world].episodes:
            raise EnvError("The environment has no state before its first reset.")
        snapshot, arrays = snapshots.capture(self.envs[world]), self._saved_arrays(world)
        return pack([self._signature, snapshot, vars(self._seatings[world]), arrays])

    def set_state(self, world: int, state: Table) -> None:
        saved = unpack(state)
        if not isinstance(saved, list) or saved[:1] != [self._signature]:
            raise EnvError("The state comes from another environment, with other agents or spaces.")
        _, snapshot, seating, arrays = saved
        if not self._seatings[world].episodes:
            self.games[world].start(0)
        snapshots.restore(self.envs[world], snapshot)
        self._seatings[world] = Seating(**seating)
        for array, values in zip(self._saved_arrays(world), arrays, strict=True):
            array[:] = values
        for agent, seat in self._seatings[world].seats.items():
            self._names[world * self._size + seat] = str(agent)
        self._has_masks = True
        self._states.forget()

    def _saved_arrays(self, world: int) -> list[np.ndarray]:
        arrays = [self.alive, self.acts, self.life]
        for group in self.groups:
            arrays += [self.masks[group], *self.obs[group].values()]
        return [array[world * self._size : (world + 1) * self._size] for array in arrays]

    def _begin_tick(self) -> None:
        for array in (self.reward, self.terminated, self.truncated, self.acts):
            array.fill(0)
        for array in self.infos.values():
            array.fill(np.nan)
        self._states.forget()

    def _reader(self, team: int, table: Table) -> Callable[[int], Any]:
        """A function from a slot to its action, as a value of the space."""
        layout = self.action_layouts[team]
        if isinstance(layout.space, Discrete):
            return table[layout.root].tolist().__getitem__
        return lambda slot: layout.read(table, slot)

    def _restart(self, world: int) -> None:
        report = self.games[world].start(self._seatings[world].next_seed())
        if not report.living:
            raise EnvError(f"At tick {self._tick} the environment has no agents after a reset.")
        self._show(world, report)

    def _settle(self, world: int, report: Report) -> None:
        """Write what a step did to the lives that held the slots before it."""
        seating, first = self._seatings[world], world * self._size
        seats = seating.seats
        for agent, reward in report.rewards.items():
            if agent in seats:
                try:
                    number = reward.item() if isinstance(reward, np.ndarray) else reward
                    self.reward[first + seats[agent]] = float(number)
                except (TypeError, ValueError):
                    raise self._error(agent, f"key 'reward' is {reward!r}, not a number") from None
        for agent, info in report.infos.items():
            if info and agent in seats:
                seating.note(agent, info)
        for agent, truncated in report.ended.items():
            if agent in seats:
                self._end(world, agent, truncated, report)
        if not report.living:
            # Agents that were resting share the episode's fate.
            for agent in list(seats):
                self._end(world, agent, any(report.ended.values()), report)

    def _end(self, world: int, agent: Agent, truncated: bool, report: Report) -> None:
        seating = self._seatings[world]
        seat = seating.seats.pop(agent)
        slot, team = world * self._size + seat, self._team_of_seat[seat]
        self.alive[slot] = False
        (self.truncated if truncated else self.terminated)[slot] = True
        if truncated and (last := report.final_observations.get(agent)) is not None:
            self._store(self.final_obs, team, [agent], [slot], [split_observation(last)[0]])
        elif truncated:
            for key, array in self.obs[team].items():
                self.final_obs[team][key][slot] = array[slot]
        for name, value in seating.infos.pop(agent, {}).items():
            if name not in self.infos and len(self.infos) < MOST_INFOS:
                self.infos[name] = np.full(self.slots, np.nan, np.float32)
            if name in self.infos:
                self.infos[name][slot] = value

    def _show(self, world: int, report: Report) -> None:
        """Seat the newborn, and write what the agents that move next can see and do."""
        seating, first = self._seatings[world], world * self._size
        seats = seating.seats
        for agent in report.living:
            if agent not in seats:
                self._admit(world, agent, report)
        seating.moving, seating.fillers = list(report.observations), report.fillers
        batches: dict[int, tuple[list[Agent], list[int], list[Any]]] = {}
        for agent, observation in report.observations.items():
            seat, info = seats[agent], report.infos.get(agent)
            slot, team = first + seat, self._team_of_seat[seat]
            plain = not info and type(observation) is np.ndarray
            seen, mask = (observation, None) if plain else split_observation(observation, info)
            if team not in batches:
                batches[team] = [], [], []
            agents, slots, values = batches[team]
            agents.append(agent)
            slots.append(slot)
            values.append(seen)
            self.acts[slot] = True
            if mask is not None:
                self._has_masks = True
                try:
                    self.masks[team][slot] = flat_mask(self.action_layouts[team], mask)
                except EnvError as error:
                    raise self._error(agent, str(error)) from None
            elif self._has_masks:
                self.masks[team][slot] = True
        for team, batch in batches.items():
            self._store(self.obs, team, *batch)

    def _admit(self, world: int, agent: Agent, report: Report) -> None:
        seat = self._free_seat(world, agent)
        slot, team = world * self._size + seat, self._team_of_seat[seat]
        self._seatings[world].seats[agent] = seat
        self._names[slot] = str(agent)
        self.alive[slot] = True
        self.life[slot] += 1
        if info := report.infos.get(agent):
            self._seatings[world].note(agent, info)
        if agent not in report.observations:
            self.masks[team][slot] = True
            for key, blank in self._blank[team].items():
                self.obs[team][key][slot] = blank[0]

    def _free_seat(self, world: int, agent: Agent) -> int:
        """The seat that bears the agent's name if it is free, or else another in its team."""
        first, own = world * self._size, self._seat_named.get(str(agent))
        own = None if own is None or self.alive[first + own] else own
        if own is not None and self.roster.reserved:
            return own
        try:
            team = self.roster.team_of(self.games[world], agent)
        except EnvError as error:
            raise self._error(agent, str(error)) from None
        if own is not None and self._team_of_seat[own] == team:
            return own
        start = self._team_of_seat.index(team)
        pool = slice(first + start, first + start + len(self.teams[team].agents))
        # A slot freed on this tick goes last, so that messages name its old holder rightly.
        taken = 2 * self.alive[pool] + (self.terminated[pool] | self.truncated[pool])
        seat = start + int(taken.argmin())
        if self.alive[first + seat]:
            raise self._error(agent, self.roster.no_room(team))
        return seat

    def _store(
        self, tables: list[Table], team: int, agents: list[Agent], slots: list[int], values: list
    ) -> None:
        layout = self.obs_layouts[team]
        if self.screen:
            values = [self.screen(a, team, value) for a, value in zip(agents, values, strict=True)]
        if layout.write_many(tables[team], slots, values):
            return
        for agent, slot, value in zip(agents, slots, values, strict=True):
            try:
                layout.write(tables[team], slot, value)
            except EnvError as error:
                raise self._error(agent, f"observation {error}") from None

    def _error(self, agent: Agent, what: str) -> EnvError:
        return EnvError(message(agent, self._tick, what))
