"""Runs a world's rules on the CPU: compiled by numba, or as plain Python."""

import bdb
import logging
import warnings
from typing import Any

import numba
import numba.extending
from numba.core import errors
from numba.core.typing import templates

from forge.envs.compiled import checks, complaints, episodes, faults, methods, native, plain
from forge.envs.compiled.fields import Entries, Fields, for_final_look, tabulate
from forge.envs.compiled.functions import Functions, Place
from forge.envs.processes.watchdog import Hung
from forge.kernels.jit import keep_on_disk

_TARGET = native.Target("cpu", numba.extending, templates, errors.TypingError)
_CONFIG: Any = numba.config
DISABLED = bool(_CONFIG.DISABLE_JIT)
_compiled: dict[str, Any] = {}
"""By digest. One function serves every size of a world, so a second instance is free."""

log = logging.getLogger(__name__)


class Runner:
    """Runs `episodes.world_by_world`, and turns what stops it into an error at the rule's line."""

    def __init__(
        self, name: str, rules: episodes.Rules, fields: Fields, compiles: bool, checked: bool
    ) -> None:
        self._name, self._compiles = name, compiles
        if compiles:
            run = episodes.with_rules(rules)
            self._functions = functions = Functions(run)
            complaints.refuse_opaque_code(name, functions)
            used = functions.names | methods.NAMES
            entries, self._tables = tabulate(fields, used, lambda array: array.ctypes.data)
            self._arguments = tuple(table.ctypes.data for table in self._tables)
            with complaints.compiling(name, functions, fields):
                self._run = _compile(run, functions, entries, checked)
        else:
            self._run = episodes.with_rules(rules, **plain.STAND_INS)
            self._arguments = fields, for_final_look(fields)

    def __call__(self, task: int, first: int, stop: int, max_tick_seconds: float) -> None:
        faults.clear()
        faults.STOPWATCH.limit = max_tick_seconds
        try:
            self._run(*self._arguments, task, first, stop)
            if fault := faults.found():  # a ufunc drops what its kernel raises
                raise fault
        except bdb.BdbQuit:
            raise
        except (Exception, Hung) as error:
            # Python wraps an exception that a ufunc has dropped in a SystemError.
            dropped = error.__cause__ if isinstance(error, SystemError) else None
            cause = faults.found() or dropped or error
            raise complaints.raised(self._name, cause, self._calls(error)) from error
        except KeyboardInterrupt as error:
            if faults.STOPWATCH.is_late(faults.HURRIED_SECONDS):
                log.error(f"{self._name} was stuck{complaints.where(self._calls(error))}")
            raise
        finally:
            faults.STOPWATCH.stop()

    def _calls(self, error: BaseException) -> list[Place]:
        """The calls that were under way, innermost first."""
        if not self._compiles:
            return complaints.places_in(error)
        places = list(self._functions.sites)
        return [places[site] for site in faults.sites()]


def _compile(run: episodes.Rule, functions: Functions, entries: Entries, checked: bool) -> Any:
    """`run` and all that it calls as one function: from memory, from disk, or compiled now."""
    digest = functions.digest(entries, checked, _CONFIG.BOUNDSCHECK)
    if digest in _compiled:
        return _compiled[digest]

    def jit(function: Any) -> Any:
        options: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
        # Only `run` is called from Python, and wrappers are much of the time to compile.
        options["no_cpython_wrapper"] = function.__code__ is not run.__code__
        if checked and function.__code__.co_filename != episodes.__file__:
            function.sites = functions.sites_in(function)
            options |= {"pipeline_class": checks.Compiler, "boundscheck": True}
        return numba.njit(**options)(function)

    entry = functions.compiled(jit, digest, _TARGET.intrinsics(entries, checked))[run]
    keep_on_disk(entry, __file__)  # the digest is in its name, and so in its cache file's
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot cache", errors.NumbaWarning)
        entry.compile((numba.int64,) * 5)
    entry.disable_compile()
    _compiled[digest] = entry
    return entry
