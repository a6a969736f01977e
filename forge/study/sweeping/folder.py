"""A sweep's folder: a run folder for each run, and sweep.json, which says what they are."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forge.errors import UsageError
from forge.runs import disk
from forge.runs.folder import RunFolder, holds_run
from forge.study.labels import in_words

FILE = "sweep.json"
_LONGEST_NAME = 150


def claim(folder: Path, record: dict[str, Any]) -> RunFolder:
    """Lock the folder for the sweep that `record` describes, which it may hold already."""
    if holds_run(folder):
        raise UsageError(f"{folder} is a run's own folder. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        saved = _saved(folder) if (folder / FILE).exists() else record
        if saved != record:
            raise UsageError(
                f"{folder} holds another sweep, {json.dumps(saved)}, and this one is "
                f"{json.dumps(record)}. Choose another --out."
            )
        try:
            lock = RunFolder(folder)
        except UsageError:
            raise UsageError(f"Another sweep is running in {folder}. Stop it first.") from None
        disk.replace_file(folder / FILE, json.dumps(record, indent=2).encode() + b"\n")
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot use {folder}: {cause}. Choose another --out.") from None
    return lock


def saved_axes(folder: Path) -> list[str]:
    """The settings that a sweep in that folder varies, if there is one."""
    return _saved(folder).get("axes", [])


def run_name(settings: Mapping[str, Any], seed: int) -> str:
    """As in `algorithm=ppo,lr=0.001,seed=0`. A name that had to be changed gets a checksum."""
    text = "".join(f"{name}={in_words(settings[name])}," for name in sorted(settings))
    plain = re.sub(r"[^\w.:=,+-]+", "-", text, flags=re.ASCII)[:_LONGEST_NAME]
    if plain != text:
        plain += hashlib.sha256(ascii(text).encode()).hexdigest()[:8] + ","
    return f"{plain}seed={seed}"


def _saved(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / FILE).read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}
