"""One field of a config: its help, its defaults, and which values it takes."""

import json
import math
import numbers
import os
from dataclasses import dataclass
from typing import Any

from forge.errors import UsageError, suggest

_SAME: Any = object()
_SUFFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "true or false", str: "text", dict: "a JSON object", object: "a name or a callable"}


@dataclass
class Setting:
    """A descriptor that gives the default which suits the config's environment.

    `default` is for the built-in world, `combat` for it with combat on, and `elsewhere` for any
    other environment. A `kind` of `object` takes text or Python objects.
    """

    kind: type
    default: Any
    help: str
    combat: Any = _SAME
    elsewhere: Any = _SAME
    low: float | None = None
    high: float | None = None
    above: float | None = None
    choices: tuple[str, ...] = ()

    def __get__(self, config: Any, owner: type | None = None) -> Any:
        value = self.default
        if config is not None and (self.combat is not _SAME or self.elsewhere is not _SAME):
            special = (
                (self.combat if config.combat else _SAME) if config.built_in else self.elsewhere
            )
            value = value if special is _SAME else special
        return dict(value) if isinstance(value, dict) else value

    @property
    def optional(self) -> bool:
        return self.default is None or self.elsewhere is None

    @property
    def allowed(self) -> str:
        """The values it takes, in words."""
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.kind not in (int, float):
            return _KINDS[self.kind]
        number = "a whole number" if self.kind is int else "a number"
        if self.low is not None and self.high is not None:
            return f"{number} from {self.low} to {self.high}"
        if self.above is not None:
            return f"{number} above {self.above}"
        return number if self.low is None else f"{number} of at least {self.low}"

    @property
    def defaults(self) -> str:
        """Its defaults, in words."""
        cases = [("", self.default), ("with combat ", self.combat), ("elsewhere ", self.elsewhere)]
        return ", ".join(f"{case}{value}" for case, value in cases if value is not _SAME)

    def read(self, name: str, value: Any) -> Any:
        """Convert a value from a class, a keyword or a flag, or say what is allowed."""
        if self.optional and (
            value is None or (isinstance(value, str) and value.lower() == "none")
        ):
            return None
        try:
            return self._convert(value)
        except (ValueError, TypeError, KeyError, OverflowError):
            hint = suggest(str(value), self.choices)
            if self.kind is dict:
                hint = """ For example: '{"key": 1}'"""
            raise UsageError(f"{name} must be {self.allowed}, not {value!r}.{hint}") from None

    def _convert(self, value: Any) -> Any:
        if self.kind in (int, float):
            return self._number(value)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str) and self.kind is bool:
            value = _TRUTHS[value.lower()]
        if isinstance(value, str) and self.kind is dict:
            value = json.loads(value)
        if (
            not isinstance(value, self.kind)
            or value is None
            or (isinstance(value, str) and not value)
        ):
            raise TypeError
        if self.choices and value not in self.choices:
            if self.kind is not object or not (callable(value) or ":" in value):
                raise ValueError
        return value

    def _number(self, value: Any) -> float:
        if isinstance(value, str):
            text = value.strip().lower()
            value = (
                float(text[:-1]) * _SUFFIXES[text[-1]] if text[-1:] in _SUFFIXES else float(text)
            )
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError
        number = float(value)
        if (
            not math.isfinite(number)
            or (self.kind is int and abs(number - round(number)) > 1e-6)
            or (self.low is not None and number < self.low)
            or (self.high is not None and number > self.high)
            or (self.above is not None and number <= self.above)
        ):
            raise ValueError
        return round(number) if self.kind is int else number


def setting(kind: type, default: Any, help: str, **details: Any) -> Any:
    """Declare a field. It returns Any so that the field's annotation can be its value's type."""
    return Setting(kind, default, help, **details)
