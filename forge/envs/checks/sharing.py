"""Whether two copies of an environment can be in one process.

Copies may share the global generators, and any that the game, its class or that class's module
holds. The trial seeds those, since a game that does not repeat itself could share state unnoticed.
It misses state that shows only after its few steps, and the inside of a vector environment that is
not made of single games.
"""

import contextlib
import ctypes
import functools
import itertools
import logging
import random
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from forge import generators
from forge.envs.adapters.adapter import Adapter
from forge.envs.adapters.games.recognition import game_for
from forge.envs.adapters.games.vector import parts_of
from forge.envs.adapters.reach import core
from forge.envs.adapters.reading import Reading
from forge.envs.adapters.roster import discover
from forge.envs.base import Env
from forge.envs.checks.twins import TICKS, Record, random_step
from forge.errors import EnvError, UsageError

_SHARED = (
    "share state: playing one changes what another sees or earns "
    "(--no-isolate accepts that, if all they share is a random generator)"
)
_HEAD_START = 3
_ROUNDS = "taatataaattatatttattatat"
"""The order of replays, each together (t) or alone (a). It is long and irregular, so that a game
that differs by chance or with a period is not taken for one that shares state."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

Seeder = Callable[[int], None]

log = logging.getLogger(__name__)


class SharingTrial:
    """One source's worlds in this process, and the verdict on them. A pickled copy is empty."""

    def __init__(self) -> None:
        self._made: weakref.WeakSet[Adapter] = weakref.WeakSet()
        self._verdict: list[str | None] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return SharingTrial, ()

    def note(self, env: Env) -> Env:
        if isinstance(env, Adapter):
            self._made.add(env)
        return env

    def in_use(self) -> list[Env]:
        return [env for env in self._made if not env.is_closed]

    def objection(self, make: Callable[[], Env]) -> str | None:
        """Why the worlds from `make` need a process each, or None."""
        self._verdict = self._verdict or [_try_a_pair(make, self.in_use())]
        return self._verdict[0]


def refuse_shared_rows(vector: Any, slots: int, reading: Reading) -> None:
    """Try two games of each class inside a vector environment, as those of a run are tried."""
    by_class: dict[type, list[Any]] = {}
    for part in parts_of(vector):
        by_class.setdefault(type(core(part)), []).append(part)
    reading = Reading(reading.max_items, mask_key=bool(reading.mask_key))
    if any(len(alike) > 1 and _rows_share(alike, slots, reading) for alike in by_class.values()):
        raise EnvError(
            f"The rows of the {type(vector).__name__} {_SHARED}. Name the single game as the "
            "environment and set --isolate, or give each row a process, as "
            "gymnasium.vector.AsyncVectorEnv does."
        )


def _rows_share(parts: Sequence[Any], slots: int, reading: Reading) -> bool:
    with _trial():  # which ends here if only the vector's wrappers make the games playable
        roster = discover(game_for(parts[0]), slots, reading)
        return _share_state(*(Adapter([game_for(part)], roster) for part in parts[:2]))
    return False


def _try_a_pair(make: Callable[[], Env], in_use: Sequence[Env]) -> str | None:
    pair: list[Env] = []
    with _trial(), contextlib.ExitStack() as opened:
        for _ in range(2):
            others = [*in_use, *pair]
            try:
                env = make()
                if any(_game_in(env) is _game_in(other) for other in others):
                    return "gives the same instance each time, where every world needs a new one"
                opened.callback(env.close)
                env.reset(0)
            except Exception as error:
                if not others:
                    raise
                return f"raised {error!r} when a second copy was opened in the same process"
            pair.append(env)
        if _share_state(*pair):
            return f"has copies that {_SHARED}"
    return None


@contextlib.contextmanager
def _trial() -> Iterator[None]:
    """Report the error of a world that fails by itself, which says nothing about sharing."""
    try:
        with generators.seeded(0):
            yield
    except Exception as error:
        # A breach of the contract stops the run itself, and `forge.check` lists all of them.
        level = logging.DEBUG if isinstance(error, UsageError) else logging.WARNING
        log.log(level, f"A world raised {error!r}, so its copies are not tried for shared state.")


def _share_state(first: Env, second: Env) -> bool:
    """Whether two copies that agree with their own records never do when they play together.

    To draw from one generator is no fault, so the global ones, and those that are attributes of
    the games, their classes or the classes' modules, are seeded before every tick.
    """
    classes = type(_game_in(first)).__mro__
    modules = dict.fromkeys(sys.modules.get(one.__module__) for one in classes)
    holders = _game_in(first), _game_in(second), *classes, *modules
    # The second trial is for the generators that are slow to seed, or that only playing sets.
    for compiled in (False, True):
        with _seeding(holders, compiled) as seed_all:
            if not _disturb_each_other(first, second, seed_all):
                return False
    return True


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
        records.append(random_step(env, rng, 2 * tick + seed))
    return [(env, record) for record in records]


@contextlib.contextmanager
def _seeding(holders: Sequence[Any], compiled: bool) -> Iterator[Seeder]:
    """Gives a function that seeds the global generators and the holders'. Those are put back."""
    values = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
    own = [getattr(one, "bit_generator", one) for one in values if type(one) in _GENERATORS]
    states = [generator.__getstate__() for generator in own]

    def seed_all(seed: int) -> None:
        generators.seed(seed)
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
    """A function that seeds numba's generators, which only compiled code can reach."""
    return sys.modules["numba"].njit(lambda seed: (np.random.seed(seed), random.seed(seed)))


def _game_in(env: Env) -> Any:
    """The user's own object, inside any adapter, vector environment and wrappers."""
    return core((parts_of(env.envs[0]) or env.envs)[0]) if isinstance(env, Adapter) else env
