"""Run a world's rules on this machine's processor, compiled or as they are."""

import bdb
import functools
import logging
import warnings
from typing import Any

import numba
import numba.extending
import numpy as np
from numba.core import errors
from numba.core.typing import templates

from forge.envs.compiled import checks, complaints, episodes, faults, methods, native
from forge.envs.compiled.fields import Entries, Fields, tabulate
from forge.envs.compiled.functions import Functions, Place
from forge.envs.compiled.plain import PlainWorld
from forge.envs.processes.watchdog import Hung
from forge.kernels.cache import keep_on_disk

TARGET = native.Target("cpu", numba.extending, templates, errors.TypingError)
_CONFIG: Any = numba.config
DISABLED = bool(_CONFIG.DISABLE_JIT)
_SIGNATURE = (numba.int64,) * 5
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_compiled: dict[str, Any] = {}

log = logging.getLogger(__name__)


class Runner:
    """Runs a task for a range of worlds, and tells whatever stops it by the rule's line."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, task: int, first: int, stop: int, patience: float) -> None:
        faults.STOPWATCH.arm(patience)
        try:
            self._run(task, first, stop)
        except bdb.BdbQuit:
            raise
        except (Exception, Hung) as error:
            raise complaints.raised(self._name, *self._explain(error)) from error
        except KeyboardInterrupt as error:
            if faults.STOPWATCH.is_late(faults.HURRIED_SECONDS):
                log.error(f"{self._name} was stuck{complaints.where(self._explain(error)[1])}")
            raise
        finally:
            faults.STOPWATCH.disarm()

    def _run(self, task: int, first: int, stop: int) -> None:
        raise NotImplementedError

    def _explain(self, error: BaseException) -> tuple[BaseException, list[Place]]:
        """The error as the user should see it, and the calls under way, innermost first."""
        return error, complaints.places_in(error)


class Compiled(Runner):
    """One compiled function serves every size of a world, so a second instance is free."""

    def __init__(
        self, name: str, rules: episodes.Rules, fields: Fields, final: Fields, checked: bool
    ) -> None:
        super().__init__(name)
        run = episodes.with_rules(rules)
        functions = Functions(run)
        complaints.refuse_opaque_code(name, functions)
        used = functions.names | methods.NAMES
        entries, table = tabulate(fields, used, _address)
        self._tables = table, tabulate(final, used, _address)[1]
        self._addresses = tuple(map(_address, self._tables))
        self._places = list(functions.sites)
        digest = functions.digest(entries, checked, _CONFIG.BOUNDSCHECK)
        if digest not in _compiled:
            try:
                _compiled[digest] = _compile(run, functions, entries, digest, checked)
            except Exception as error:
                raise complaints.not_compiled(name, error, functions, fields) from error
        self._entry = _compiled[digest]

    def _run(self, task: int, first: int, stop: int) -> None:
        faults.clear()
        self._entry(*self._addresses, task, first, stop)
        if fault := faults.found():  # a ufunc drops what its kernel raises
            raise fault

    def _explain(self, error: BaseException) -> tuple[BaseException, list[Place]]:
        # Python wraps an exception that a ufunc has dropped in a SystemError.
        cause = error.__cause__ if isinstance(error, SystemError) else None
        return faults.found() or cause or error, [self._places[site] for site in faults.sites()]


class Uncompiled(Runner):
    def __init__(self, name: str, rules: episodes.Rules, fields: Fields, final: Fields) -> None:
        super().__init__(name)
        self._tables = fields, final
        looking = functools.partial(PlainWorld, looking=True)
        self._entry = episodes.with_rules(rules, open_world=_open_plainly, open_to_look=looking)

    def _run(self, task: int, first: int, stop: int) -> None:
        self._entry(*self._tables, task, first, stop)


def _open_plainly(fields: Fields, world: int) -> PlainWorld:
    faults.STOPWATCH.start()
    return PlainWorld(fields, world)


def _compile(
    run: episodes.Rule, functions: Functions, entries: Entries, digest: str, checked: bool
) -> Any:
    def jit(function: Any) -> Any:
        # Only the entry is called from Python, and wrappers are much of the time to compile.
        options: Any = _OPTIONS | {"no_cpython_wrapper": function.__code__ is not run.__code__}
        if checked and function.__code__.co_filename != episodes.__file__:
            function.sites = functions.sites_in(function)
            options |= {"pipeline_class": checks.Compiler, "boundscheck": True}
        return numba.njit(**options)(function)

    replaced = {
        episodes.fill: numba.extending.intrinsic(native.fill),
        episodes.open_world: TARGET.opener(entries, looking=False, checked=checked),
        episodes.open_to_look: TARGET.opener(entries, looking=True, checked=checked),
    }
    entry = functions.compiled(jit, digest, replaced)[run]
    # The digest is in the function's name, which gives each version a cache file of its own.
    keep_on_disk(entry, __file__)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot cache", errors.NumbaWarning)
        entry.compile(_SIGNATURE)
    entry.disable_compile()
    return entry


def _address(array: np.ndarray) -> int:
    return array.ctypes.data
