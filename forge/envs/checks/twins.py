"""The twin trial: record a tick of one world, replay it in a copy, and see whether the two agree.

Exact resume needs a copy to agree from the same seed and after `set_state`, and planning needs
the second. Worlds can share a process if they agree with their own records while another plays.
"""

import contextlib
import copy
import ctypes
import functools
import itertools
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forge.envs.base import Env, message
from forge.envs.processes.isolated import seed_generators
from forge.envs.sampling import random_tables
from forge.spaces import Table

TICKS = 8
"""Of a trial that plays by itself."""
_HEAD_START = 3
_ROUNDS = "taatataaattatatttattatat"
"""Together or alone. There are many, and in no rhythm, so that chance does not pass for sharing."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

Seeder = Callable[[int], None]


@dataclass(frozen=True)
class Record:
    """A reset or a step of one world, and what it showed."""

    seed: int
    """Of the reset. For a step, of the generators that copies may share."""
    actions: Sequence[Table] | None
    """None for a reset."""
    shown: dict[tuple[str, int], np.ndarray]
    """[agents, size] by key and group, with zeros in the rows that nobody reads."""

    @classmethod
    def of(cls, env: Env, seed: int = 0, actions: Sequence[Table] | None = None) -> "Record":
        """What the last world of `env` shows now, after that reset or those actions."""
        rows = slice(-len(env.agents), None)
        names = ["alive", "acts"] + (["reward", "terminated", "truncated"] if actions else [])
        shown = {(f"key '{name}'", 0): getattr(env, name)[rows, None].copy() for name in names}
        for group in env.groups:
            is_read = (env.acts[rows] & (env.group[rows] == group))[:, None]
            arrays = {f"observation key '{key}'": array for key, array in env.obs[group].items()}
            for key, array in (arrays | {"key 'action_mask'": env.masks[group]}).items():
                shown[key, group] = np.where(is_read, array[rows].reshape(len(is_read), -1), 0)
        return cls(seed, actions, shown)

    def replay(self, twin: Env) -> tuple[int, str] | None:
        """Do the same in a copy with one world. Gives the seat and the key where it disagrees."""
        try:
            if self.actions is None:
                twin.reset(self.seed)
            else:
                twin.step(own_actions(twin, self.actions))
        except Exception as error:  # where the original raised none
            return 0, f"a copy raised {error!r}, so the world"
        return self.compare(twin)

    def compare(self, twin: Env) -> tuple[int, str] | None:
        """The seat and the key where a copy, as it is now, disagrees."""
        for (key, group), theirs in Record.of(twin, self.seed, self.actions).shown.items():
            ours = self.shown[key, group]
            if ours.tobytes() != theirs.tobytes() and (differs := (ours != theirs).any(1)).any():
                return int(differs.argmax()), key
        return None


def own_actions(env: Env, actions: Sequence[Table]) -> list[Table]:
    """A copy of the last world's actions, since a step may edit those that it gets."""
    rows = slice(-len(env.agents), None)
    return [{key: array[rows].copy() for key, array in table.items()} for table in actions]


def complaint(env: Env, tick: int, disagreement: tuple[int, str], meaning: str) -> str:
    """The message about a disagreement with the last world of `env`."""
    seat, key = disagreement
    return message(env.agent_name(env.slots - len(env.agents) + seat), tick, f"{key} {meaning}")


def lost_by_state(
    env: Env, get_state: Callable[[int], Any], set_state: Callable[[int, Any], None]
) -> str | None:
    """A message on where a lone world disagrees with itself once it is put back a tick, or None."""
    rng = np.random.default_rng(0)
    env.reset(0)
    for tick in range(1, TICKS + 1):
        state = copy.deepcopy(get_state(0))
        record = _random_step(env, rng)
        env.reset(tick)
        set_state(0, state)
        if disagreement := record.replay(env):
            return complaint(env, tick, disagreement, "differs")
    return None


def share_state(first: Env, second: Env, holders: Sequence[Any]) -> bool:
    """Whether two copies that agree with their own records never do when they play together.

    To draw from one generator is no fault, so the global ones, and those that are attributes of
    `holders`, are seeded before every tick.
    """
    # The second trial is for the generators that are slow to seed, or that only playing sets.
    for compiled in (False, True):
        with _seeding(holders, compiled) as seed_all:
            if not _disturb_each_other(first, second, seed_all):
                return False
    return True


@contextlib.contextmanager
def kept_generators() -> Iterator[None]:
    """Leave the global generators as they were, so that a trial does not change the run."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])


def _disturb_each_other(first: Env, second: Env, seed_all: Seeder) -> bool:
    ours, theirs = _script(first, 0, seed_all), _script(second, 1, seed_all)
    alone = [*ours, *theirs]
    turns = itertools.zip_longest(ours[1:], theirs[_HEAD_START:])
    together = [ours[0], *theirs[:_HEAD_START], *filter(None, itertools.chain(*turns))]

    def agree(order: list[tuple[Env, Record]]) -> bool:
        for env, record in order:
            seed_all(record.seed)
            if record.replay(env):
                return False
        return True

    return all(agree(alone) if kind == "a" else not agree(together) for kind in _ROUNDS)


def _script(env: Env, seed: int, seed_all: Seeder) -> list[tuple[Env, Record]]:
    """The records of a reset and some random steps, each with the world that made it."""
    seed_all(seed)
    env.reset(seed)
    records, rng = [Record.of(env, seed)], np.random.default_rng(seed)
    for tick in range(1, TICKS + 1):
        seed_all(2 * tick + seed)
        records.append(_random_step(env, rng, 2 * tick + seed))
    return [(env, record) for record in records]


def _random_step(env: Env, rng: np.random.Generator, seed: int = 0) -> Record:
    actions = random_tables(env, rng)
    env.step(own_actions(env, actions))
    return Record.of(env, seed, actions)


@contextlib.contextmanager
def _seeding(holders: Sequence[Any], compiled: bool) -> Iterator[Seeder]:
    """Gives a function that seeds the global generators and the holders'. Those are put back."""
    values = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
    own = [getattr(one, "bit_generator", one) for one in values if type(one) in _GENERATORS]
    states = [generator.__getstate__() for generator in own]

    def seed_all(seed: int) -> None:
        seed_generators(seed)
        for index, generator in enumerate(own):
            generator.__setstate__(type(generator)(seed * len(own) + index).__getstate__())
        if compiled:
            ctypes.CDLL(None).srand(seed + 1)
        if compiled and "numba" in sys.modules:
            _numbas_seed()(seed)

    try:
        yield seed_all
    finally:
        for generator, state in zip(own, states, strict=True):
            generator.__setstate__(state)


@functools.cache
def _numbas_seed() -> Seeder:
    """Compiled code has generators of its own, which only compiled code can seed."""
    return sys.modules["numba"].njit(lambda seed: (np.random.seed(seed), random.seed(seed)))
