"""The user's source files that a run names. They follow a project that was copied or moved."""

import functools
import hashlib
import logging
import os
from pathlib import Path
from typing import Any

from forge.config.importing import source_file

log = logging.getLogger(__name__)


def describe(config: dict[str, Any]) -> dict[str, Any]:
    """The entry of a checkpoint's meta that tells later whether the files have changed."""
    return {"digests": {source: digest(file) for source, file in config["_files"].items()}}


def follow_move(meta: dict[str, Any], run: Path) -> None:
    """Have the saved config name the files that lie as they did around the run's folder."""
    files = meta.get("config", {}).get("_files", {})
    for source, file in files.items():
        was = meta.get("folder") or _first_folder(meta["config"]["run_dir"], source, file, run)
        beside = os.path.normpath(run / os.path.relpath(file, was))
        if os.path.isfile(beside):
            files[source] = beside


def announce(meta: dict[str, Any]) -> None:
    """Say which files a restored config uses, and which of them have changed."""
    for source, expected in meta["config"].get("_files", {}).items():
        imported = {} if source.endswith(".py") else source_file(f"{source}:")
        file = imported.get(source, expected)
        if now := digest(file):
            _say_once(file, meta.get("digests", {}).get(source) not in (None, now))


@functools.cache
def _say_once(file: str, has_changed: bool) -> None:
    if has_changed:
        log.warning(f"The run uses {file}, which has changed since the checkpoint was written.")
    else:
        log.info(f"The run uses {file}.")


def _first_folder(run_dir: str | None, source: str, file: str, run: Path) -> str:
    """Release 0.1.0 saved no folder, but a relative source tells where it was launched from."""
    named = Path(source if source.endswith(".py") else source.replace(".", "/"))
    depth = len(named.parts) + (Path(file).name == "__init__.py" != named.name)
    if named.is_absolute() or {"..", "~"} & set(named.parts) or depth > len(Path(file).parents):
        return str(run)
    return str(Path(file).parents[depth - 1] / os.path.expanduser(run_dir or f"runs/{run.name}"))


def digest(file: str | Path) -> str | None:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if os.path.isfile(file) else None
