"""Values on their way between processes. On a private Ray, large ones go as files in memory.

Ray copies a payload several times, or has the raylet broker it. A file in /dev/shm is written once
and read once, and only its name goes through Ray. The caller owns the files, those for replies
too, and uses them again: fresh pages cost more than the copy.
"""

import contextlib
import io
import os
import pickle
import secrets
import sys
from pathlib import Path
from typing import Any

from ray import cloudpickle

from forge.config.importing import FILE_MODULE_PREFIX

SMALLEST_FILE = 3 * 2**10
"""So that a call with two smaller parts fits a pipe."""
LARGEST_KEPT_FILE = 16 * 2**20

Packed = bytes | str
"""A pickle, or the path of a file that starts with it."""

folder: str | None = None
_spare_paths: list[str] = []
_modules_seen = 0


def use_folder(path: str | None) -> None:
    """Called in every process of a private Ray."""
    global folder
    folder = path
    _spare_paths.clear()


class Slot:
    """The use of one file, for as long as this object lives."""

    def __init__(self) -> None:
        try:
            self.path: str | None = _spare_paths.pop()
        except IndexError:
            self.path = folder and os.path.join(folder, secrets.token_hex(8))
        self.packed: Any = None

    def fill(self, value: Any) -> "Slot":
        self.packed = pack(value, self.path)
        return self

    def abandon(self) -> None:
        """Never use the file again: a dying worker may still write to it."""
        path, self.path = self.path, None
        if path:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def __del__(self) -> None:
        if self.path and folder and self.path.startswith(folder):
            if os.access(self.path, os.F_OK) and os.stat(self.path).st_size > LARGEST_KEPT_FILE:
                self.abandon()
            else:
                _spare_paths.append(self.path)


class _Spill:
    """Collects a pickle in memory until it proves large, and then in a file."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.target: Any = io.BytesIO()
        self.spilled = False

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        if not self.spilled and self.target.tell() + len(view) >= SMALLEST_FILE:
            start, self.spilled = self.target.getvalue(), True
            self.target = os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb")
            self.target.write(start)
        self.target.write(view)


def pack(value: Any, path: str | None = None) -> Packed:
    """Pickle, with classes and functions that no worker could import included by value."""
    global _modules_seen
    if len(sys.modules) != _modules_seen:
        _modules_seen = len(sys.modules)
        for name, module in list(sys.modules.items()):
            if name.startswith(FILE_MODULE_PREFIX):
                cloudpickle.register_pickle_by_value(module)
    if path is not None:
        spill = _Spill(path)
        with contextlib.suppress(OSError):  # a full /dev/shm only makes it slower
            try:
                cloudpickle.dump(value, spill, pickle.HIGHEST_PROTOCOL)
                return path if spill.spilled else spill.target.getvalue()
            finally:
                spill.target.close()
    return cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def load(packed: Packed) -> Any:
    if isinstance(packed, bytes):
        return pickle.loads(packed)
    with open(packed, "rb") as file:
        return pickle.load(file)


def bytes_in_files() -> int:
    total = 0
    for path in Path(folder).glob("*") if folder else ():
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total
