"""Shortens long names that are alike to the part that differs."""

import re
from collections.abc import Sequence

_ROOM = 14
"""Letters that fit in the table's first column. A label that stays longer takes more lines."""
_BREAKS = "-_/ "


def labels(names: Sequence[str]) -> list[str]:
    """Long names lose the first words that they all share, and if need be the last ones too."""
    words = {name: re.split(f"(?<=[{_BREAKS}])", name) for name in names if len(name) > _ROOM}
    if len(words) < 2:
        return list(names)
    start = _shared(list(words.values()))
    rests = [one[start:] for one in words.values()]
    fits = all(len("".join(rest)) < _ROOM for rest in rests)
    end = 0 if fits else _shared([rest[::-1] for rest in rests])
    short = {
        name: "…" * bool(start) + "".join(rest[: len(rest) - end]).strip(_BREAKS) + "…" * bool(end)
        for name, rest in zip(words, rests, strict=True)
    }
    return [short.get(name, name) for name in names]


def _shared(lists: Sequence[Sequence[str]]) -> int:
    """How many words they all start with, leaving each at least one."""
    most = min(map(len, lists)) - 1
    return next((at for at in range(most) if len({one[at] for one in lists}) > 1), most)
