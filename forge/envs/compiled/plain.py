"""`w` as an ordinary Python object, for code that is not compiled."""

import itertools
import types
from typing import Any

import numpy as np

from forge.envs.compiled import methods
from forge.envs.compiled.faults import STOPWATCH, misfit
from forge.envs.compiled.fields import Field, Fields, may_write
from forge.errors import suggest

_reads = itertools.count()


class PlainWorld:
    """Numbers come out as Python's, because a uint8 that stayed one would overflow in sums where
    compiled code, which widens it, does not."""

    _fields: Fields
    _world: int
    _looking: bool

    def __init__(self, fields: Fields, world: int, looking: bool = False) -> None:
        vars(self).update(_fields=fields, _world=world, _looking=looking)

    def __getattr__(self, name: str) -> Any:
        if name in methods.METHODS:
            return types.MethodType(methods.METHODS[name], self)
        if name.startswith("_") or name not in self._fields:
            hint = "" if name.startswith("_") else suggest(name, dir(self))
            raise AttributeError(f"'{name}' was not declared.{hint}")
        found = self._fields[name]
        if isinstance(found, Field) and not found.shape:
            return self._array(found)[()]
        if isinstance(found, dict):
            vars(self)[name] = PlainWorld(found, self._world, self._looking)
        elif isinstance(found, Field):
            vars(self)[name] = self._array(found)
        else:
            vars(self)[name] = tuple(map(self._array, found))
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        found = self._fields.get(name)
        if not isinstance(found, Field) or found.shape:
            raise AttributeError(f"w.{name} cannot be replaced. Assign to its elements.")
        self._array(found)[()] = value

    def __getitem__(self, index: Any) -> Any:
        names = [name for name in self._fields if not name.startswith("forge_")]
        raise TypeError(f"Name a team or a key before the index: .{' or .'.join(names)}")

    def __setitem__(self, index: Any, value: Any) -> None:
        self[index]

    def __dir__(self) -> list[str]:
        return [name for name in (*self._fields, *methods.METHODS) if not name.startswith("forge_")]

    def random(self) -> float:
        with np.errstate(over="ignore"):
            return methods.random(self)

    def forge_holds_records(self, array: np.ndarray) -> bool:
        return bool(array.dtype.names)

    def forge_copy_block(self, out: np.ndarray, grid: np.ndarray, start: int) -> bool:
        top, left = divmod(start, grid.shape[1])
        out[:] = grid[top : top + out.shape[0], left : left + out.shape[1]]
        return True

    def _array(self, field: Field) -> np.ndarray:
        array = field.of(self._world).view(_Array)
        array.flags.writeable = may_write(field.role, self._looking)
        return array


class _Array(np.ndarray):
    def __getitem__(self, index: Any) -> Any:
        if not next(_reads) % 1024:  # nearly every endless loop comes by here
            STOPWATCH.enforce()
        return _widened(super().__getitem__(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        _refuse_misfits(value, self.dtype)
        super().__setitem__(index, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(_Array) if array.ndim else array.item()

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __str__(self) -> str:
        return str(self.view(np.ndarray))


class _Record:
    """An element of a structured array, whose fields are attributes."""

    _record: Any

    def __init__(self, record: np.void) -> None:
        vars(self)["_record"] = record

    def __getitem__(self, name: str) -> Any:
        if name not in self._record.dtype.names:
            hint = suggest(name, self._record.dtype.names)
            raise AttributeError(f"The record has no field '{name}'.{hint}")
        return _widened(self._record[name])

    def __setitem__(self, name: str, value: Any) -> None:
        _refuse_misfits(value, self._record.dtype[name].base)
        self._record[name] = value

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._record)

    def __repr__(self) -> str:
        return repr({name: self[name] for name in self._record.dtype.names})

    __getattr__, __setattr__ = __getitem__, __setitem__


def _refuse_misfits(value: Any, dtype: np.dtype) -> None:
    """Numpy itself refuses only a Python integer that is too large."""
    if dtype.kind in "iu" and not isinstance(value, int):
        given, limits = np.asarray(value), np.iinfo(dtype)
        if given.dtype.kind in "iuf" and given.dtype != dtype:
            fits = (limits.min <= given) & (given <= limits.max) & (np.floor(given) == given)
            if not fits.all():
                raise misfit(given[~fits][0].item(), dtype)


def _widened(value: Any) -> Any:
    if isinstance(value, np.void):
        return _Record(value)
    return value.item() if isinstance(value, np.generic) else value
