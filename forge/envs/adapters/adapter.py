"""Games as one `Env`, with a world for each."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forge.envs.adapters import reach, snapshots
from forge.envs.adapters.actions import TYPE_NOTE, action_reader
from forge.envs.adapters.fallen import LATE_REWARDS, LatePay, is_summary, paid, told_to_the_fallen
from forge.envs.adapters.games.game import COMMON, NOTHING, Agent, Fault, Game, StepResult, number
from forge.envs.adapters.games.parallel import EVERYONE
from forge.envs.adapters.packing import pack, unpack
from forge.envs.adapters.roster import Roster
from forge.envs.adapters.seating import MOST_INFOS, Seating
from forge.envs.adapters.writing import Write, writers
from forge.envs.base import Env
from forge.envs.masks import (
    SHORT_MASK,
    flat_mask,
    sees_short_mask,
    short_mask,
    split_observation,
    undecided,
)
from forge.errors import EnvError, UsageError
from forge.spaces import Table

_OFFERED = f". It comes from the game's {' or '.join(reach.MASK_NAMES)}"


class Adapter(Env):
    """Gives each life a slot, copies what the games give, and restarts finished episodes."""

    def __init__(self, games: Sequence[Game], roster: Roster) -> None:
        super().__init__(roster.teams, len(games), roster.sides)
        self.games, self.roster = list(games), roster
        self.envs = [game.env for game in games]
        """The wrapped environments, one per world."""
        self.screen: Callable[[Agent, int, Any], Any] | None = None
        """If set, it gets each (agent, team, observation) and returns the observation to store."""
        self.on_end: Callable[[int, Any], None] | None = None
        """If set, it gets the slot and the last observation of each life that ends with one."""
        self.persistent = reach.metadata(self.envs[0], "persistent") is True
        self.is_closed = False
        self._size = len(self.agents)
        self._team_of_seat = self.team[: self._size].tolist()
        self._seat_named = {name: seat for seat, name in enumerate(self.agents)}
        self._names = list(self.agents) * self.worlds
        self._seatings = [Seating() for _ in games]
        counts_late = reach.metadata(self.envs[0], LATE_REWARDS)
        self._late_pay = LatePay(counts_late, self.side_of.tolist())
        self._blank = [layout.allocate(1) for layout in self.obs_layouts]
        exact = not roster.reading.drops_fractions
        self.write = writers(self.obs_layouts, self.obs, exact)
        self._write_final = writers(self.obs_layouts, self.final_obs, exact)
        self._states = reach.GlobalStates([game.state_source() for game in games])
        self.tick = 0
        self.has_masks = roster.reading.mask_method or roster.declares_mask
        for game in games:
            game.reading = roster.reading
        self._sees_mask = list(map(sees_short_mask, self.obs_layouts, self.action_layouts))
        layouts = [layout.description for layout in self.obs_layouts + self.action_layouts]
        self._signature = zlib.crc32(repr((self.agents, layouts)).encode())

    def reset(self, seed: int) -> None:
        self.tick = 0
        self._begin_tick()
        self.alive[:] = False
        self._seatings = [Seating(int(seed) + world) for world in range(self.worlds)]
        for world in range(self.worlds):
            self._restart(world)

    def step(self, actions: Sequence[Table]) -> None:
        self.tick += 1
        self._begin_tick()
        try:
            self.play(actions)
        except Fault as fault:
            fault.tick = self.tick
            raise
        except (AssertionError, AttributeError, TypeError, ValueError) as error:
            has_choices = any(layout.logits for layout in self.action_layouts)
            if has_choices and not isinstance(error, UsageError):
                error.add_note(f"The step raised {type(error).__name__}: {error}. {TYPE_NOTE}")
            raise

    def play(self, actions: Sequence[Table]) -> None:
        """Step every game, and `take` each result before the next game can touch its arrays."""
        for world, moves in enumerate(self.moves(actions)):
            self.take(world, self.games[world].advance(moves))

    def moves(self, actions: Sequence[Table]) -> list[dict[Agent, Any]]:
        """For each world, its agents' actions as values of their spaces."""
        readers: list[Callable[[int], Any]] = []
        for team, group in enumerate(self.group_of_team):
            if group < team and actions[team] is actions[group]:
                readers.append(readers[group])
            else:
                readers.append(action_reader(self.action_layouts[team], actions[team]))
        team_of, first, all_moves = self._team_of_seat, 0, []
        for seating in self._seatings:
            moves, seats = seating.fillers.copy(), seating.seats
            for agent in seating.moving:
                seat = seats[agent]
                moves[agent] = readers[team_of[seat]](first + seat)
            all_moves.append(moves)
            first += self._size
        return all_moves

    def take(self, world: int, result: StepResult) -> None:
        """Write one world's step into the arrays."""
        self._settle(world, result)
        if result.over:
            self._finish(world, result)
        else:
            self._show(world, result)

    def close(self) -> None:
        self.is_closed = True
        for game in self.games:
            game.close()

    def global_state(self) -> np.ndarray | None:
        return self._states.current()

    def final_global_state(self) -> np.ndarray | None:
        return self._states.final()

    def render(self, world: int = 0) -> np.ndarray | None:
        return self.games[world].picture()

    def action_names(self, slot: int) -> Any:
        return reach.action_names(self.envs[slot // self._size])

    def call(self, method: str, /, *args: object, **kwargs: object) -> list[object]:
        return [reach.method(env, method)(*args, **kwargs) for env in self.envs]

    def agent_name(self, slot: int) -> str:
        return self._names[slot]

    @property
    def why_not_saved(self) -> str | None:
        return self.roster.why_not_saved

    def get_state(self, world: int) -> Table:
        return pack(self.capture(world))

    def set_state(self, world: int, state: Table) -> None:
        self.restore(world, unpack(state))

    def capture(self, world: int) -> list[Any]:
        """A world's state before it is packed. It may share the game's arrays."""
        if not self._seatings[world].episodes:
            raise EnvError("The environment has no state before its first reset.")
        snapshot, arrays = snapshots.capture(self.envs[world]), self._saved_arrays(world)
        seating = vars(self._seatings[world]) | {"memo": self.games[world].memo}
        return [self._signature, snapshot, seating, arrays]

    def restore(self, world: int, saved: Any) -> None:
        """Put back a copy of what `capture` gave."""
        if not isinstance(saved, list) or saved[:1] != [self._signature]:
            raise EnvError("The state comes from another environment, with other agents or spaces.")
        _, snapshot, seating, arrays = saved
        if not self._seatings[world].episodes:
            self.games[world].start(0)
        snapshots.restore(self.envs[world], snapshot)
        self.games[world].memo = seating.pop("memo")
        self._seatings[world] = Seating(**seating)
        for array, values in zip(self._saved_arrays(world), arrays, strict=True):
            array[:] = values
        for agent, seat in self._seatings[world].seats.items():
            self._names[world * self._size + seat] = str(agent)
        self.has_masks |= not all(self.masks[group].all() for group in self.groups)
        self._states.forget()

    def _saved_arrays(self, world: int) -> list[np.ndarray]:
        arrays = [self.alive, self.acts, self.life]
        for group in self.groups:
            arrays += [self.masks[group], *self.obs[group].values()]
        return [array[world * self._size : (world + 1) * self._size] for array in arrays]

    def _begin_tick(self) -> None:
        for array in (self.reward, self.side_reward, self.terminated, self.truncated, self.acts):
            array.fill(0)
        for array in self.infos.values():
            array.fill(np.nan)
        self._states.forget()

    # Results

    def _restart(self, world: int) -> None:
        result = self.games[world].start(self._seatings[world].next_seed())
        if result.over:
            raise EnvError(f"At tick {self.tick} the environment has no agents after a reset.")
        self._seatings[world].note_common(result.infos.get(COMMON))
        self._show(world, result)

    def _settle(self, world: int, result: StepResult) -> None:
        """Write the rewards, infos and ends of the lives that held the slots before a step."""
        seating, first = self._seatings[world], world * self._size
        seats = seating.seats
        for agent, reward in result.rewards.items():
            if agent in seats:
                slot = first + seats[agent]
                self.reward[slot] = reward if type(reward) is float else number(reward, agent)
            else:
                self._refuse_stray(world, agent, result)
        if result.side_reward:
            self.side_reward[first : first + self._size] = result.side_reward
        if seating.fallen:
            for seat, reward in self._late_pay.due(seating, result, self.tick).items():
                self.reward[first + seat] = reward
        if result.infos is not NOTHING:
            for agent, info in result.infos.items():
                if info and agent in seats:
                    seating.note(agent, info)
                elif agent == COMMON:
                    seating.note_common(info)
            if result.over:
                seating.episode_infos = told_to_the_fallen(seating, result) | seating.episode_infos
        if result.ended:
            for agent in result.ended.keys() - seats.keys():
                self._refuse_stray(world, agent, result)
            for agent in [agent for agent in result.ended if agent in seats]:
                self._end(world, agent, result.ended[agent], result)
            if not (seats or result.over):  # to the trainer it is over, though newcomers play on
                self._end_episode(world)

    def _refuse_stray(self, world: int, key: Any, result: StepResult) -> None:
        """Refuse a reward or an end flag for an id without a slot, unless it is unborn or dead."""
        is_flagged, reward = key in result.ended, result.rewards.get(key, 0)
        is_paid = not (reward is None or (np.isscalar(reward) and not reward))
        if key in result.living or not (is_paid or is_flagged):
            return
        seats, fallen = self._seatings[world].seats, self._seatings[world].fallen
        if is_paid and any(key == agent for agent, _ in fallen.values()):
            return
        if self.roster.may_be_agent(self.games[world], key):
            if is_paid and key != EVERYONE and (lost := paid(result.rewards, key)):
                self._late_pay.lose(key, lost, self.tick, self.persistent)
            return
        others = [reward for agent, reward in result.rewards.items() if agent in seats]
        if is_flagged and (key in result.final_observations or (others and key in result.rewards)):
            return  # born and dead in one step
        if is_paid and not is_summary(reward, others):
            what, fix = "rewards", "Add the reward to those of the agents that earn it"
        elif is_flagged and not result.over:
            what, fix = "end flags", "Set each agent's own flag, or '__all__'"
        else:
            return
        raise EnvError(
            f"At tick {self.tick} the {what} have the key {key!r}, which is no agent "
            f"(those are {list(seats)[:4]}). {fix}."
        )

    def _finish(self, world: int, result: StepResult) -> None:
        """End an episode, and start the next."""
        # Agents that were resting share the episode's fate.
        for agent in list(self._seatings[world].seats):
            self._end(world, agent, result.cut, result)
        self._end_episode(world)
        # After a termination nothing is bootstrapped, and some games have no state left.
        if result.cut or any(result.ended.values()):
            self._states.keep_final(world)
        self.before_restart(world)
        self._restart(world)

    def _end(self, world: int, agent: Agent, truncated: bool, result: StepResult) -> None:
        seating = self._seatings[world]
        seat = seating.seats.pop(agent)
        slot, team = world * self._size + seat, self._team_of_seat[seat]
        self.alive[slot] = False
        (self.truncated if truncated else self.terminated)[slot] = True
        last = result.final_observations.get(agent)
        if self.on_end and last is not None:
            self.on_end(slot, last)
        if truncated and last is not None:
            self._store(self._write_final, agent, team, slot, split_observation(last)[0])
        elif truncated:
            for key, array in self.obs[team].items():
                self.final_obs[team][key][slot] = array[slot]
        self._write_infos(slot, seating.infos.pop(agent, {}))
        if not self.persistent:
            seating.fallen[seat] = [agent, paid(result.rewards, agent)]

    def _end_episode(self, world: int) -> None:
        seating, first = self._seatings[world], world * self._size
        self._write_infos(slice(first, first + self._size), seating.episode_infos)
        seating.episode_infos, seating.fallen = {}, {}

    def _write_infos(self, slots: int | slice, infos: dict[str, float]) -> None:
        for name, value in infos.items():
            if name not in self.infos and len(self.infos) < MOST_INFOS:
                self.infos[name] = np.full(self.slots, np.nan, np.float32)
            if name in self.infos:
                self.infos[name][slots] = value

    def _show(self, world: int, result: StepResult) -> None:
        """Seat the newborn, and write the observations and masks of the agents that move next."""
        seating, first = self._seatings[world], world * self._size
        seats = seating.seats
        for agent in result.living:
            if agent not in seats:
                self._admit(world, agent, result)
        seating.moving, seating.fillers = list(result.observations), result.fillers
        infos = result.infos
        offered = self.games[world].masks(seating.moving) if self.has_masks else NOTHING
        for agent, seen in result.observations.items():
            seat = seats[agent]
            slot, team = first + seat, self._team_of_seat[seat]
            info = None if infos is NOTHING else infos.get(agent)
            if info or self.has_masks or type(seen) is not np.ndarray:
                seen, mask = split_observation(seen, info)
                source = ""
                if mask is None and (mask := offered.get(agent)) is not None:
                    source = _OFFERED
                if mask is None and self.roster.reading.mask_key is not False:
                    mask = self._short_mask(agent, team, seen, info)
                self._store_mask(agent, team, slot, mask, source)
            self._store(self.write, agent, team, slot, seen)
            self.acts[slot] = True

    def _short_mask(self, agent: Agent, team: int, seen: Any, info: Any) -> Any:
        own = seen if isinstance(seen, dict) and not self._sees_mask[team] else {}
        if self.roster.declares_mask and SHORT_MASK in own:
            return own[SHORT_MASK]
        mask = short_mask(self.action_layouts[team], own, info)
        if mask is not None and self.roster.reading.mask_key is None:
            place = "observation key" if mask is own.get(SHORT_MASK) else "info key"
            raise Fault(agent, undecided(place, self.action_layouts[team]))
        return mask

    def _store_mask(self, agent: Agent, team: int, slot: int, mask: Any, source: str) -> None:
        if mask is not None:
            self.has_masks = True
            try:
                self.masks[team][slot] = flat_mask(self.action_layouts[team], mask)
            except EnvError as error:
                raise Fault(agent, f"{error}{source}") from None
        elif self.has_masks:
            self.masks[team][slot] = True

    def _store(self, write: list[Write], agent: Agent, team: int, slot: int, seen: Any) -> None:
        try:
            write[team](slot, self.screen(agent, team, seen) if self.screen else seen)
        except EnvError as error:
            raise Fault(agent, f"observation {error}") from None

    # Seats

    def _admit(self, world: int, agent: Agent, result: StepResult) -> None:
        seat = self._free_seat(world, agent)
        slot, team = world * self._size + seat, self._team_of_seat[seat]
        self._seatings[world].seats[agent] = seat
        self._seatings[world].fallen.pop(seat, None)
        self._names[slot] = str(agent)
        self.alive[slot] = True
        self.life[slot] += 1
        if info := result.infos.get(agent):
            self._seatings[world].note(agent, info)
        if agent not in result.observations:
            self.masks[team][slot] = True
            for key, blank in self._blank[team].items():
                self.obs[team][key][slot] = blank[0]

    def _free_seat(self, world: int, agent: Agent) -> int:
        """The seat that bears the agent's name if it is free, or else another in its team."""
        first, own = world * self._size, self._seat_named.get(str(agent))
        own = None if own is None or self.alive[first + own] else own
        if own is not None and self.roster.reserved:
            return own
        team = self.roster.team_of(self.games[world], agent)
        if own is not None and self._team_of_seat[own] == team:
            return own
        start = self._team_of_seat.index(team)
        pool = slice(first + start, first + start + len(self.teams[team].agents))
        # A slot freed on this tick goes last, so that messages name its old holder rightly.
        taken = 4 * self.alive[pool] + 2 * (self.terminated[pool] | self.truncated[pool])
        # One that was left in this episode may still be paid.
        fallen = self._seatings[world].fallen
        taken[[seat - start for seat in fallen if 0 <= seat - start < len(taken)]] += 1
        seat = start + int(taken.argmin())
        if self.alive[first + seat]:
            raise Fault(agent, self.roster.no_room(team))
        return seat
