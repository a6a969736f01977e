"""Run a world's rules on this machine's processor, compiled or as they are."""

import bdb
import contextlib
import functools
import hashlib
import sys
import warnings
from pathlib import Path
from typing import Any

import numba
import numba.extending
import numpy as np
from numba.core import errors
from numba.core.typing import templates

from forge.envs.compiled import complaints, episodes, methods, native
from forge.envs.compiled.fields import Entries, Fields, tabulate
from forge.envs.compiled.functions import Functions
from forge.envs.compiled.plain import PlainWorld
from forge.errors import EnvError

TARGET = native.Target("cpu", numba.extending, templates, errors.TypingError)
_CONFIG: Any = numba.config
DISABLED = bool(_CONFIG.DISABLE_JIT)
_SIGNATURE = (numba.int64,) * 5
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_compiled: dict[str, Any] = {}


class Compiled:
    """One compiled function serves every size of a world, so a second instance is free."""

    def __init__(self, name: str, rules: episodes.Rules, fields: Fields, final: Fields) -> None:
        self._name, run = name, episodes.with_rules(rules)
        functions = Functions(run)
        used = functions.names | methods.NAMES
        entries, table = tabulate(fields, used, _address)
        self._tables = table, tabulate(final, used, _address)[1]
        self._addresses = tuple(map(_address, self._tables))
        digest = functions.digest(entries, _own_source(), _CONFIG.BOUNDSCHECK)
        if digest not in _compiled:
            try:
                _compiled[digest] = _compile(run, functions, entries, digest)
            except Exception as error:
                raise complaints.not_compiled(name, error, functions, fields) from error
        self._run = _compiled[digest]

    def __call__(self, task: int, first: int, stop: int) -> None:
        try:
            self._run(*self._addresses, task, first, stop)
        except Exception as error:
            raise EnvError(
                f"{self._name} raised {error!r}. {complaints.WITHOUT_COMPILING}, and see the line."
            ) from error


class Uncompiled:
    def __init__(self, name: str, rules: episodes.Rules, fields: Fields, final: Fields) -> None:
        self._name, self._tables = name, (fields, final)
        looking = functools.partial(PlainWorld, looking=True)
        self._run = episodes.with_rules(rules, open_world=PlainWorld, open_to_look=looking)

    def __call__(self, task: int, first: int, stop: int) -> None:
        try:
            self._run(*self._tables, task, first, stop)
        except bdb.BdbQuit:
            raise
        except Exception as error:
            raise complaints.raised(self._name, error) from error


def _compile(run: episodes.Rule, functions: Functions, entries: Entries, digest: str) -> Any:
    def jit(function: Any) -> Any:
        # Only the entry is called from Python, and wrappers are much of the time to compile.
        options: Any = _OPTIONS | {"no_cpython_wrapper": function.__code__ is not run.__code__}
        return numba.njit(**options)(function)

    replaced = {
        episodes.fill: numba.extending.intrinsic(native.fill),
        episodes.open_world: TARGET.opener(entries, looking=False),
        episodes.open_to_look: TARGET.opener(entries, looking=True),
    }
    entry = functions.compiled(jit, digest, replaced)[run]
    # The digest is in the function's name, which gives each version a cache file of its own.
    with contextlib.suppress(RuntimeError):  # no folder is writable
        entry.enable_caching()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot cache", errors.NumbaWarning)
        entry.compile(_SIGNATURE)
    entry.disable_compile()
    return entry


def _address(array: np.ndarray) -> int:
    return array.ctypes.data


@functools.cache
def _own_source() -> str:
    files = (Path(str(module.__file__)) for module in (methods, native, sys.modules[__name__]))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
