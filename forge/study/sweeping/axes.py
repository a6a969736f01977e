"""Reads `lr=1e-3,3e-4` and `lr=1e-4..1e-2:log`. This module loads without torch."""

import ast
import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from forge.errors import UsageError

SET_BY_THE_SWEEP = ("run_dir", "resume", "render")
_RANGE = re.compile(r"([-+]?\.?\d[\w.+-]*?)\s*\.\.\s*([-+]?\.?\d[\w.+-]*)(:log)?", re.IGNORECASE)


class Range(NamedTuple):
    low: str
    high: str
    log: bool


def read_axes(words: Sequence[str]) -> dict[str, list[str]]:
    """Each setting's values, as they were typed."""
    joined: list[str] = []
    for word in words:
        if joined and (joined[-1].endswith(",") or word.startswith(",")) and "=" not in word:
            joined[-1] += word  # a space beside a comma
        else:
            joined.append(word)
    axes: dict[str, list[str]] = {}
    for word in joined:
        typed, _, text = word.partition("=")
        field, dot, key = typed.strip().partition(".")
        name, values = field.replace("-", "_") + dot + key, _split(text)
        if not name or not values:
            raise UsageError(f"Cannot read the axis '{word}'. Write it as lr=1e-3,3e-4.")
        if name in axes:
            raise UsageError(f"{name} is an axis twice. Give all its values at once, with commas.")
        if name in (*SET_BY_THE_SWEEP, "ray", "trust"):
            raise UsageError(f"{name} cannot be an axis: it belongs to the sweep as a whole.")
        if any(re.fullmatch(r"0\d+", value) for value in values):
            raise UsageError(
                f"The commas in '{word}' part values. Write numbers as 0.001, 1000000 or 1M."
            )
        axes[name] = values
    return axes


def as_range(values: Sequence[str]) -> Range | None:
    found = _RANGE.fullmatch(values[0]) if len(values) == 1 else None
    return Range(found[1], found[2], bool(found[3])) if found else None


def entry_value(value: Any) -> Any:
    """The value of a dict's entry, which has no declared kind: JSON, a Python literal, or text."""
    if isinstance(value, str):
        for parse in json.loads, ast.literal_eval:
            with contextlib.suppress(ValueError, SyntaxError):
                return parse(value)
    return value


def _split(text: str) -> list[str]:
    """The text's parts between the commas that are outside brackets and double quotes."""
    values, depth = [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.DOTALL):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values if value.strip()]
