"""A disk cache for compiled functions that never serves old or damaged code.

Numba's own notices edits to the defining file only, and fails on a damaged file or a full disk.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import uuid
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (forge[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def keep_on_disk(dispatcher: Any, source: str) -> None:
    """Cache a jitted function until the file `source`, or one of Forge's that it imports, changes.

    Where no folder is writable, it is compiled in every process.
    """
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(dispatcher.py_func, Path(source))


class _Cache(caching.FunctionCache):
    def __init__(self, function: Any, source: Path) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base), source)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next launch its time
            super().save_overload(signature, compiled)


class _Files:
    """A file for each signature and processor. It starts with a checksum of sources and code."""

    def __init__(self, base: Path, source: Path) -> None:
        # Now, since the files may be edited between the import and the first call.
        self._base, self._stamp = base, _stamp(source)

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, code = content[:32], content[32:]
        return pickle.loads(code) if checksum == self._checksum(code) else None

    def save(self, key: Any, compiled: Any) -> None:
        code, path = serialize.dumps(compiled), self._path(key)
        partial = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        try:
            partial.write_bytes(self._checksum(code) + code)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._stamp + code).digest()

    def _path(self, key: Any) -> Path:
        return Path(f"{self._base}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.code")


@functools.cache
def _stamp(source: Path) -> bytes:
    """A hash of numba's version, the file, and Forge's modules that it imports at any depth."""
    files, digest = [source], hashlib.sha256(numba.__version__.encode())
    for file in files:
        text, imported = _read(file)
        digest.update(text)
        files += [one for one in imported if one not in files]
    return digest.digest()


@functools.cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """A file's text, and the modules of Forge that it imports at its top."""
    text = file.read_bytes()
    imported: list[Path] = []
    for module, names in _IMPORT.findall(text.decode()):
        path = _ROOT.joinpath(*module.split("."))
        inside = (path / f"{name}.py" for name in ("__init__", *re.findall(r"\w+", names)))
        imported += inside if path.is_dir() else [path.with_suffix(".py")]
    return text, [one for one in imported if one.is_file() and one != _ROOT / "forge/__init__.py"]
