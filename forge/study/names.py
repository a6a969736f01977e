"""Makes a run's text safe to print, and to name a file by."""

import re
from collections.abc import Sequence

_LONGEST_STEM = 50


def one_line(text: str) -> str:
    """Without line breaks or the codes that steer a terminal."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def stems(names: Sequence[str]) -> list[str]:
    """For file names, and all different. A name that needs no change goes first."""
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
