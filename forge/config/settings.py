"""One setting: its help, its default, and which values it takes."""

import enum
import json
import math
import numbers
import os
import re
import typing
from dataclasses import dataclass
from typing import Any

from forge.errors import UsageError, suggest

_SUFFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9}
_TIME_SUFFIXES = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+[a-z]?")
TRUTHS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
KINDS = {kind.__name__: kind for kind in (bool, int, float, str, dict, list, tuple, object)}
_IN_WORDS = {
    bool: "true or false",
    str: "text",
    dict: "a JSON object",
    object: "a name or a callable",
}


class Affects(enum.Flag):
    """What a setting changes. Resume, sweeps and reports go by this."""

    LEARNING = enum.auto()
    """How the run learns, and none of the following."""
    WORLD = enum.auto()
    """The game. Saved worlds, experience and scores do not carry over a change."""
    READING = enum.auto()
    """How any command opens and checks an environment."""
    REWARDS = enum.auto()
    """What is learned from. Saved experience does not carry over a change."""
    WEIGHTS = enum.auto()
    """Which networks there are, and their shapes."""
    LAYOUT = enum.auto()
    """Who plays in which slot. Saved lives do not carry over a change."""
    SCORE = enum.auto()
    """What a score means."""
    EVALUATION = enum.auto()
    """Only the figures of evaluation."""
    BUDGET = enum.auto()
    """When the run stops."""
    UPKEEP = enum.auto()
    """Where the run goes on and what it records. Runs that differ in it are one method."""
    LAUNCH = enum.auto()
    """This launch only. A resume does not take it from the saved run."""


@dataclass
class Setting:
    """A named value's kind, default, help and range. The kind `object` takes text or objects."""

    kind: type
    default: Any
    help: str
    low: float | None = None
    high: float | None = None
    above: float | None = None
    choices: tuple[str, ...] = ()
    takes_none: bool = False
    mapping_example: str = ""
    """If given, a dict or its JSON may stand in place of a choice."""
    patterns: tuple[str, ...] = ()
    """Further choices, in which a word in capitals stands for any text."""
    takes_words: bool = False
    """Whether it is a list of texts. A flag takes them with spaces between, and one will do."""
    is_time: bool = False
    """In seconds, so that `5m` is five minutes and not five million."""
    affects: Affects = Affects.LEARNING
    topic: str = ""
    """Its heading in --help."""

    def __get__(self, config: Any, owner: type | None = None) -> Any:
        return dict(self.default) if isinstance(self.default, dict) else self.default

    @property
    def optional(self) -> bool:
        return self.takes_none or self.default is None

    @property
    def allowed(self) -> str:
        """The values it takes, in words."""
        if self.choices:
            choices = ", ".join(self.choices + self.patterns)
            mapping = self.mapping_example and f", or JSON such as '{self.mapping_example}'"
            return f"one of {choices}{mapping}"
        if self.takes_words:
            return "a name or a list of names"
        if self.kind not in (int, float):
            return _IN_WORDS.get(self.kind, "a JSON list")
        number = "a whole number" if self.kind is int else "a number"
        number = "a time" if self.is_time else number
        if self.low is not None and self.high is not None:
            return f"{number} from {self.low} to {self.high:,}"
        if self.above is not None:
            return f"{number} above {self.above}" + (f", up to {self.high:,}" if self.high else "")
        return number if self.low is None else f"{number} of at least {self.low}"

    @property
    def defaults(self) -> str:
        """Its defaults, in words."""
        return str(self.default)

    def read(self, name: str, value: Any) -> Any:
        """Convert a value from a class, a keyword or a flag, or say what is allowed."""
        if self.optional and (
            value is None or (isinstance(value, str) and value.strip().lower() == "none")
        ):
            return None
        try:
            return self._convert(value)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            hint = suggest(str(value), self.choices)
            if self.kind is dict:
                hint = """ For example: '{"key": 1}'"""
            if self.is_time:
                hint = " For example: 90, 90s, 5m or 2h."
            raise UsageError(f"{name} must be {self.allowed}, not {value!r}.{hint}") from None

    def _convert(self, value: Any) -> Any:
        if self.kind in (int, float):
            return self._number(value)
        if self.takes_words:
            return _words(value)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.mapping_example and str(value).lstrip().startswith("{"):
            return dict(json.loads(value) if isinstance(value, str) else value)
        if isinstance(value, str) and value.strip().lower() in self.choices:
            value = value.strip().lower()
        if isinstance(value, str) and self.kind is bool:
            value = TRUTHS[value.strip().lower()]
        if isinstance(value, str) and self.kind in (dict, list, tuple):
            value = json.loads(value)
        if isinstance(value, list | tuple) and self.kind in (list, tuple):
            value = self.kind(value)
        if isinstance(value, dict) and self.kind is dict:
            value = dict(value)  # so that editing one config's does not edit its class's
        if (
            not isinstance(value, self.kind)
            or value is None
            or (isinstance(value, str) and not value and self.default != "")
        ):
            raise TypeError
        is_code = self.kind is object and (
            callable(value) or (isinstance(value, str) and ":" in value)
        )
        is_choice = value in self.choices or matches(value, self.patterns)
        if self.choices and not (is_code or is_choice):
            raise ValueError
        return value

    def _number(self, value: Any) -> float:
        if isinstance(value, str):
            text = value.strip().lower()
            # Where fractions are allowed, 1,500 may be one and a half.
            if _THOUSANDS.fullmatch(text) and (
                text.count(",") > 1 or (self.kind is int and text[-1].isdigit())
            ):
                text = text.replace(",", "")
            units = _TIME_SUFFIXES if self.is_time else _SUFFIXES
            value = float(text[:-1]) * units[text[-1]] if text[-1:] in units else float(text)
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


def matches(value: Any, patterns: tuple[str, ...]) -> bool:
    """Whether a value is a text of one of these forms, such as "episode/KEY"."""
    forms = (re.sub("[A-Z]+", ".+", pattern) for pattern in patterns)
    return isinstance(value, str) and any(re.fullmatch(form, value) for form in forms)


def _words(value: Any) -> list[str] | None:
    """Texts or paths, from one, a list, or the JSON of a list. None for none."""
    words = list(value) if isinstance(value, list | tuple) else [value]
    if len(words) == 1 and isinstance(words[0], str):
        if words[0].strip().lower() == "none":
            return None
        if words[0].lstrip().startswith("[") and not os.path.exists(words[0]):
            words = json.loads(words[0])
    words = [os.fspath(word) for word in words]
    if not all(isinstance(word, str) and word for word in words):
        raise ValueError
    return words or None


@dataclass
class Computed:
    """A property of a config's class. Unlike a plain one, it yields to a given or saved value."""

    source: property
    meanwhile: dict[str, Any]
    """The fields that the property sees replaced."""

    def __get__(self, config: Any, owner: type | None = None) -> Any:
        if config is not None and self.meanwhile:
            config = config.replace(**self.meanwhile)
        return self.source.__get__(config, owner)


def own_setting(annotation: Any, default: Any, help: str) -> Setting:
    """A field of the user's own. Its kind is its annotation's, or else its default's."""
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    text = re.sub(r"^(?:typing\.)?Optional\[(.*)\]$", r"\1 | None", text)
    names = {name.strip() for name in re.sub(r"\[.*\]", "", text).split("|")}
    named = names - {"None"}
    kind = KINDS.get(min(named), type(default)) if len(named) == 1 else object
    kind = kind if kind in KINDS.values() and named != {"Any"} else object
    return Setting(kind, default, help, takes_none="None" in names)


def is_type(annotation: Any, strictly: bool) -> bool:
    """Whether an annotation is no value. As text it may be any name, unless `strictly`."""
    if not isinstance(annotation, str):
        return not isinstance(annotation, int | float | dict | list | tuple)
    names = *KINDS, *typing.__all__, "type", "typing"
    first = "|".join(names) if strictly else r"(?!True|False)[A-Za-z_]\w*"
    return bool(re.match(rf"({first})\b", annotation))


def setting(kind: type, default: Any, help: str, **details: Any) -> Any:
    """Declares an algorithm's setting with a help text and a range, such as `low` and `high`.

    It returns Any so that its annotation can be its value's type.
    """
    return Setting(kind, default, help, **details)
