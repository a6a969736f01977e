"""Find out whether two copies of an environment can live in one process."""

import contextlib
import copy
import ctypes
import functools
import random
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from forge.envs.adapters.adapter import Adapter
from forge.envs.adapters.games.recognition import game_for
from forge.envs.adapters.games.vector import parts_of
from forge.envs.adapters.reading import Reading
from forge.envs.adapters.roster import discover
from forge.envs.adapters.snapshots import layers
from forge.envs.base import Env
from forge.envs.sampling import random_tables
from forge.errors import EnvError, UsageError

_STEPS, _HEAD_START = 8, 3
_RETRIALS = "maamamaaammamaammmamaamam"
"""Alone or meddled with. There are many, and in no rhythm, so that chance does not pass for it."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_SAME_OBJECT = "gives the same instance each time, where every world needs its own, newly made"
_SHARED = (
    "share state: playing one changes what another sees or earns "
    "(--no-isolate accepts that, if all they share is a random generator)"
)


class Sharing:
    """One source's worlds in this process. A pickled copy starts afresh."""

    def __init__(self) -> None:
        self._made: weakref.WeakSet[Adapter] = weakref.WeakSet()
        self._verdict: list[str | None] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Sharing, ()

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
        by_class.setdefault(type(layers(part)[-1]), []).append(part)
    for alike in (one for one in by_class.values() if len(one) > 1):
        games = [game_for(part) for part in alike[:2]]
        with kept_generators():
            try:
                roster = discover(
                    games[0], slots, replace(reading, mask_key=bool(reading.mask_key))
                )
            except UsageError:  # only the vector's wrappers make it playable
                continue
            disturbs = _disturb_each_other(*(Adapter([game], roster) for game in games))
        if disturbs:
            raise EnvError(
                f"The rows of the {type(vector).__name__} {_SHARED}. Name the single game as the "
                "environment and set --isolate, or give each row a process, as "
                "gymnasium.vector.AsyncVectorEnv does."
            )


def _try_a_pair(make: Callable[[], Env], in_use: Sequence[Env]) -> str | None:
    taken = [_core(env) for env in in_use]
    with kept_generators(), contextlib.ExitStack() as opened:
        pair: list[Env] = []
        for _ in range(2):
            try:
                env = make()
                if any(_core(env) is core for core in taken):
                    return _SAME_OBJECT
                opened.callback(env.close)
                seed_generators(0)
                env.reset(0)
            except Exception as error:
                if not taken:
                    return None  # it comes again when the worlds are made
                return f"raised {error!r} when a second copy was opened in the same process"
            pair.append(env)
            taken.append(_core(env))
        return f"has copies that {_SHARED}" if _disturb_each_other(*pair) else None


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


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def _disturb_each_other(env: Env, other: Env) -> bool:
    """Whether a world that repeats itself when alone never does while the other one plays."""
    generators = _generators_of(_core(other)) + _generators_of(_core(env))

    def seed(value: int) -> None:
        seed_generators(value)
        for index, generator in enumerate(generators):
            _set_like(generator, _seeded_like(generator, value + index * _STEPS))

    def seed_compiled(value: int) -> None:
        seed(value)
        ctypes.CDLL(None).srand(value + 1)
        if "numba" in sys.modules:
            _numbas_seed()(value)

    def differs(seed: Callable[[int], None]) -> bool:
        alone = _future(env, None, seed)
        return all(
            (_future(env, other if kind == "m" else None, seed) == alone) == (kind == "a")
            for kind in _RETRIALS
        )

    with contextlib.ExitStack() as restored:
        for generator in generators:
            restored.callback(_set_like, generator, copy.deepcopy(generator))
        return differs(seed) and differs(seed_compiled)


def _future(env: Env, other: Env | None, seed: Callable[[int], None]) -> list[Any]:
    """All that some steps show. The generators, which worlds may share, are set for each."""
    seen: list[Any] = []
    ours, theirs = np.random.default_rng(0), np.random.default_rng(1)
    try:
        seed(0)
        env.reset(0)
        if other is not None:
            seed(1)
            other.reset(1)
        for tick in range(_STEPS):
            for _ in range(0 if other is None else 1 if tick else _HEAD_START):
                # Its own faults are no sign of sharing, and show when it is played.
                with contextlib.suppress(Exception):
                    other.step(random_tables(other, theirs))  # type: ignore[union-attr, arg-type]
            seed(tick)
            env.step(random_tables(env, ours))
            arrays = [env.reward, env.terminated, env.truncated, env.acts]
            arrays += [array[env.acts] for group in env.groups for array in env.obs[group].values()]
            seen += [array.tobytes() for array in arrays]
    except Exception as error:
        seen.append(type(error))
    return seen


def _core(env: Env) -> Any:
    if not isinstance(env, Adapter):
        return env
    return layers((parts_of(env.envs[0]) or env.envs)[0])[-1]


def _generators_of(core: Any) -> list[Any]:
    """Its own, and those in its classes, their modules, and the modules that these import."""
    classes = [vars(kind) for kind in type(core).__mro__]
    homes = _globals_in(classes)
    imported = [vars(x) for home in homes for x in home.values() if type(x) is ModuleType]
    spaces = [getattr(core, "__dict__", {}), *classes, *homes, *imported, *_globals_in(homes)]
    found = {id(x): x for space in spaces for x in space.values() if type(x) in _GENERATORS}
    return list(found.values())


def _globals_in(spaces: list[Any]) -> list[dict[str, Any]]:
    functions = (x for space in spaces for x in space.values() if type(x) is FunctionType)
    return list({id(one.__globals__): one.__globals__ for one in functions}.values())


def _seeded_like(generator: Any, seed: int) -> Any:
    if type(generator) is np.random.Generator:
        return np.random.Generator(type(generator.bit_generator)(seed))
    return type(generator)(seed)


def _set_like(generator: Any, model: Any) -> None:
    if type(generator) is np.random.Generator:
        generator.bit_generator.state = model.bit_generator.state
    elif type(generator) is random.Random:
        generator.setstate(model.getstate())
    else:
        generator.set_state(model.get_state())


@functools.cache
def _numbas_seed() -> Callable[[int], None]:
    """Compiled code has generators of its own, which only compiled code can seed."""
    return sys.modules["numba"].njit(lambda seed: (np.random.seed(seed), random.seed(seed)))
