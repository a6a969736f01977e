"""Writes a report's files, and removes those of an earlier report that are no longer true."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from forge.errors import UsageError
from forge.study.canvas import save

_COMPARISON = re.compile(
    r"(.+)-(?:(?:curves|aggregates|profiles|improvement)\.(?:png|pdf|svg)"
    r"|(?:summary|runs|improvement|marl-eval)\.(?:csv|md|tex)|marl-eval\.json)"
)
_OTHER = re.compile(r"(curves|.+-(exploration|niches|value|neighbour|attacks))\.(png|pdf|svg)")
_CREATOR = "forge.report of runs "


def write(
    folder: Path, files: Iterable[tuple[str, Any]], formats: Sequence[str], stem: str, runs: str
) -> None:
    """`stem` starts the names of the comparison's files, and `runs` is a checksum of the runs."""
    try:
        for index, (name, content) in enumerate(files):
            if not index:  # by now a mistake in the command has been refused
                folder.mkdir(parents=True, exist_ok=True)
                _remove_stale(folder, stem, runs)
            is_text = isinstance(content, str)
            for file in [folder / name] if is_text else [folder / f"{name}.{f}" for f in formats]:
                file.unlink(missing_ok=True)  # it may be a link
                if is_text:
                    file.write_text(content, "utf-8", "replace", newline="")
                else:
                    save(content, file, _CREATOR + runs)
                print(file, flush=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Change --out.") from None


def _remove_stale(folder: Path, stem: str, runs: str) -> None:
    """Only a comparison of the same runs by another metric stays, and what no report has made.

    A figure names its runs in its metadata. A table goes with the figures of its metric.
    """
    comparisons: dict[Path, str] = {}
    stale = {stem}
    for file in filter(Path.is_file, folder.iterdir()):
        if found := _COMPARISON.fullmatch(file.name):
            comparisons[file] = found[1]
            if _drawn_from(file) not in (None, runs):
                stale.add(found[1])
        elif _OTHER.fullmatch(file.name) and _drawn_from(file):
            file.unlink()
    for file, metric in comparisons.items():
        if metric in stale:
            file.unlink()


def _drawn_from(file: Path) -> str | None:
    found = re.search(re.escape(_CREATOR).encode() + rb"([0-9a-f]+)", file.read_bytes())
    return found[1].decode() if found else None
