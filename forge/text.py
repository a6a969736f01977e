"""Plain text: aligned tables, rounded numbers, and safe or short names."""

import math
import re
from collections.abc import Collection, Sequence

_LONGEST_STEM = 50
_LABEL_LETTERS = 14
"""The width of the first column of the viewer's table. A longer label takes more lines."""
_BREAKS = "-_/ "


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> str:
    """A table with a line for each row. The columns in `left` are flush left, the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if column in left else '>'}{width}" for column, width in enumerate(widths)]
    return "\n".join(one_line("   ".join(map(format, row, specs))).rstrip() for row in rows)


def rounded(number: float) -> str:
    """A number to four digits, or nothing for NaN."""
    if math.isnan(number):
        return ""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def one_line(text: str) -> str:
    """The text without line breaks or the codes that steer a terminal."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def listed(names: Sequence[str], most: int = 8) -> str:
    """The first names on one line, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return one_line(", ".join(names[:most])) + more


def stems(names: Sequence[str]) -> list[str]:
    """A different file name for each name. A name that is one already stays as it is."""
    plain = [re.sub(r"[^\w.]", "-", name).strip("-") or "run" for name in names]
    plain = [stem if len(stem.encode()) < 200 else stem[-_LONGEST_STEM:] for stem in plain]
    order = sorted(range(len(names)), key=lambda index: plain[index] != names[index])
    chosen = dict(zip(order, distinct([plain[index] for index in order]), strict=True))
    return [chosen[index] for index in range(len(names))]


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each that is taken in some letter case."""
    chosen: dict[str, str] = {}
    for name in names:
        free, copy = name, 1
        while free.casefold() in chosen:
            copy += 1
            free = f"{name}-{copy}"
        chosen[free.casefold()] = free
    return list(chosen.values())


def abbreviated(names: Sequence[str]) -> list[str]:
    """Long names without the first words that they all share, and if need be the last ones."""
    long = [name for name in names if len(name) > _LABEL_LETTERS]
    words = {name: re.split(f"(?<=[{_BREAKS}])", name) for name in long}
    if len(words) < 2:
        return list(names)
    start = _shared(list(words.values()))
    rests = [one[start:] for one in words.values()]
    fits = all(len("".join(rest)) < _LABEL_LETTERS for rest in rests)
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
