"""The user's source files that a run names. They follow a project that was copied or moved."""

import functools
import hashlib
import logging
import os
from pathlib import Path
from typing import Any

from forge.config.importing import source_file

log = logging.getLogger(__name__)


def with_checksums(
    config: dict[str, Any], named: dict[str, str | None], imported: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """A saved config with `_code`: by source, the checksums of its file and of what it imports."""
    code = {
        source: {Path(file).name: named[source]} | imported.get(source, {})
        for source, file in config["_files"].items()
        if named[source]
    }
    return config | {"_code": code}


def follow_move(meta: dict[str, Any], run: Path) -> None:
    """Have the saved config name the files that lie as they did around the run's folder."""
    files = meta["config"]["_files"]
    for source, file in files.items():
        beside = os.path.normpath(run / os.path.relpath(file, meta["folder"]))
        if os.path.isfile(beside):
            files[source] = beside
    meta["launches"][-1]["_files"] = files


def announce(meta: dict[str, Any]) -> None:
    """Say which files a restored config uses, and which of them have changed."""
    for source, expected in meta["config"]["_files"].items():
        imported = {} if source.endswith(".py") else source_file(f"{source}:")
        file = imported.get(source, expected)
        if now := digest(file):
            _say_once(file, meta["digests"].get(source) not in (None, now))


@functools.cache
def _say_once(file: str, has_changed: bool) -> None:
    if has_changed:
        log.warning(f"The run uses {file}, which has changed since the checkpoint was written.")
    else:
        log.info(f"The run uses {file}.")


def digest(file: str | Path) -> str | None:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if os.path.isfile(file) else None
