"""A rule together with all that it reaches: its helpers, and the constants that they read."""

import dis
import enum
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.np.ufunc.dufunc import DUFunc

_LIBRARIES = {"numba", "numba_cuda", "numpy", "scipy", *sys.stdlib_module_names}
"""Numba has its own versions of their functions, where it has any."""
_FORGE = f"{Path(__file__).parents[2]}{os.sep}"


class Place(NamedTuple):
    file: str
    line: int
    function: str = ""


class Reference(NamedTuple):
    """A name from outside a function, such as `MOVES` or `helpers.distance`."""

    path: tuple[str, ...]
    value: Any
    place: Place


class Functions:
    """Some functions and every helper that they call, in any file, with the names each reads."""

    def __init__(self, *roots: Callable[..., Any]) -> None:
        self.references: dict[FunctionType, list[Reference]] = {}
        self._callees_first: list[FunctionType] = []
        for root in roots:
            self._follow(root)
        codes = [code for function in self.references for code in _nested(function.__code__)]
        self.names = {name for code in codes for name in code.co_names}
        """Every attribute and global that they mention."""

    @functools.cached_property
    def sites(self) -> dict[Place, int]:
        """A number for each line. Compiled code names a line by it, so a new comment is free."""
        places = dict.fromkeys(place for one in self.references for place in _places(one))
        return {place: site for site, place in enumerate(places)}

    def sites_in(self, function: FunctionType) -> dict[int, int]:
        """The numbers of one function's lines."""
        return {place.line: self.sites[place] for place in _places(function)}

    def digest(self, *more: object) -> str:
        """A hash of all that the compiled code depends on, since numba freezes what it reads."""
        parts: list[object] = [*more]
        for function, references in self.references.items():
            parts += map(_meaning, _nested(function.__code__))
            parts += [(path, self._describe(value)) for path, value, _ in references]
            parts.append(self._describe(function.__defaults__))
            parts.append([self.sites[place] for place in _places(function)])
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    def compiled(
        self, jit: Callable[[FunctionType], Any], tag: str, replaced: dict[Any, Any]
    ) -> dict[Any, Any]:
        """`jit` of a copy of each function, which calls the other copies or what `replaced` says.

        The copies belong to this module, since the cache imports a function's module by name.
        `tag` keeps their symbols apart from those of other versions.
        """
        copies = {
            function: _copy(function, f"{function.__name__}_{tag}_{number}")
            for number, function in enumerate(self.references)
        }
        done = {function: jit(copy) for function, copy in copies.items()} | replaced
        # Callees first, since a ufunc with signatures compiles as it is made.
        for function in self._callees_first:
            copy, outside = copies[function], ModuleType("outside")
            # Longest first, so that `holder` is never one of the user's own modules.
            for path, value, _ in sorted(self.references[function], key=lambda r: -len(r.path)):
                holder = outside
                for name in path[:-1]:
                    holder = vars(holder).setdefault(name, ModuleType(name))
                setattr(holder, path[-1], _replacement(value, done))
            cells = zip(copy.__code__.co_freevars, copy.__closure__ or (), strict=True)
            for name, cell in cells:
                cell.cell_contents = vars(outside).get(name)
            copy.__globals__.update(vars(outside), __name__=__name__)
        return done

    def places_of(self, name: str) -> Iterator[Place]:
        """The lines that read a global."""
        for code in (function.__code__ for function in self.references):
            for is_global, parts, line in _dotted_names(code):
                if is_global and parts[0] == name:
                    yield Place(code.co_filename, line)

    def opaque(self) -> Iterator[Place]:
        """The lines that use code which cannot be followed, such as a jitclass."""
        for function, references in self.references.items():
            yield from (one.place for one in references if any(map(_is_opaque, _items(one.value))))
            if any(_is_helper(one) or _is_opaque(one) for one in _items(function.__defaults__)):
                yield Place(function.__code__.co_filename, function.__code__.co_firstlineno)

    def _follow(self, function: Any) -> None:
        if function not in self.references:
            self.references[function] = list(_references(function))
            for value in _items([one.value for one in self.references[function]]):
                if _is_helper(value := _kernel_of(value) if isinstance(value, DUFunc) else value):
                    self._follow(value)
            self._callees_first.append(function)

    def _describe(self, value: Any) -> object:
        """A value's part of the digest."""
        if isinstance(value, DUFunc) and _kernel_of(value) in self.references:
            return self._describe(_kernel_of(value)), repr(_signatures_of(value))
        if _is_helper(value) and value in self.references:
            return list(self.references).index(value)
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, tuple | list):
            return getattr(value, "_fields", ()), [self._describe(plain_function(x)) for x in value]
        if isinstance(value, enum.EnumType):
            return list(value)
        if callable(value) or isinstance(value, ModuleType):
            known_by = ("__module__", "__name__", "_fields", "_field_defaults")
            return [getattr(value, name, None) for name in known_by]
        return type(value).__name__, repr(value)


def is_forges(file: str) -> bool:
    return file.startswith(_FORGE)


def plain_function(function: Any) -> Any:
    """The function without the `numba.njit` that it may have."""
    return getattr(function, "py_func", function) if callable(function) else function


def _is_helper(value: Any) -> bool:
    return isinstance(value, FunctionType) and not _in_library(value.__module__)


def _is_opaque(value: Any) -> bool:
    """Whether a value holds code of the user's that no name in a rule leads to."""
    if isinstance(value, ModuleType):
        return _holds_helpers(value)
    if isinstance(value, tuple):  # a named one
        return any(map(callable, _items(list(value))))
    is_numbas = type(value).__module__.partition(".")[0] == "numba"
    return is_numbas and not isinstance(value, numba.types.Type | DUFunc)


def _kernel_of(ufunc: Any) -> FunctionType:
    return ufunc._dispatcher.py_func


def _signatures_of(ufunc: Any) -> list[Any]:
    """The signatures that `numba.vectorize` was given. Without any, it takes all types."""
    return [one.signature for one in ufunc._dispatcher.overloads.values() if ufunc._frozen]


def _replacement(value: Any, done: dict[Any, Any]) -> Any:
    """What a compiled copy reads in a value's place: the same, with compiled helpers."""
    if type(value) in (list, tuple):  # numba reads no global list, but a tuple
        return tuple(_replacement(plain_function(item), done) for item in value)
    if not (isinstance(value, DUFunc) and _kernel_of(value) in done):
        return done[value] if _is_helper(value) else value
    # A ufunc of the copy, since the user's own may have come from a stale cache of its own.
    copy, names = done[_kernel_of(value)], ", ".join(f"x{at}" for at in range(value.nin))
    kernel = eval(f"lambda {names}: copy({names})", {"copy": copy, "__name__": __name__})
    kernel.__qualname__ = f"{copy.py_func.__qualname__}_each"
    return numba.vectorize(_signatures_of(value), identity=value.identity)(kernel)


def _in_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES - {"__main__"}


def _holds_helpers(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not _in_library(value.__name__)
    is_class = isinstance(value, type) and not issubclass(value, tuple | enum.Enum)
    return is_class and not _in_library(value.__module__)


def _references(function: FunctionType) -> Iterator[Reference]:
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    enclosed = {name: cell.cell_contents for name, cell in cells}
    for is_global, (first, *rest), line in _dotted_names(code):
        scope = function.__globals__ if is_global else enclosed
        if first in scope:
            path, value = [first], scope[first]
            for name in rest:
                # np.random is followed too, to be refused.
                if not (_holds_helpers(value) and hasattr(value, name)):
                    value = np.random if value is np and name == "random" else value
                    break
                path, value = [*path, name], getattr(value, name)
            yield Reference(tuple(path), plain_function(value), Place(code.co_filename, line))


@functools.cache
def _dotted_names(outermost: CodeType) -> list[tuple[bool, list[str], int]]:
    """Each name that is read from an outer scope: whether it is global, its parts, its line."""
    found: list[tuple[bool, list[str], int]] = []
    for code in _nested(outermost):
        parts: list[str] = []
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                parts, line = [step.argval], step.positions and step.positions.lineno
                found.append((step.opname == "LOAD_GLOBAL", parts, line or code.co_firstlineno))
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                parts.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                parts = []
    return found


def _nested(code: CodeType) -> list[CodeType]:
    inner = (one for one in code.co_consts if isinstance(one, CodeType))
    return [code, *(deeper for one in inner for deeper in _nested(one))]


def _places(function: FunctionType) -> list[Place]:
    """The line of each run of instructions."""
    outermost = function.__code__
    lines = (line for code in _nested(outermost) for _, _, line in code.co_lines() if line)
    return [Place(outermost.co_filename, line, outermost.co_name) for line in lines]


def _meaning(code: CodeType) -> object:
    """The code without its file and lines, so that a new comment compiles nothing."""
    constants = [one for one in code.co_consts if not isinstance(one, CodeType)]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_argcount
    return code.co_code, code.co_exceptiontable, constants, names


def _items(value: Any) -> list[Any]:
    """The value, or all that nested lists and plain tuples hold, without `numba.njit`."""
    if type(value) in (list, tuple):
        return [item for part in value for item in _items(part)]
    return [plain_function(value)]


def _copy(function: FunctionType, name: str) -> FunctionType:
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    scope = {"__name__": __name__, "__builtins__": function.__builtins__}  # type: ignore[attr-defined]
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__qualname__, copy.__kwdefaults__ = name, function.__kwdefaults__
    return copy
