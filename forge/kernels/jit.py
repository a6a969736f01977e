"""Numba's compiler with a disk cache that never serves old or damaged code.

Numba's own cache notices edits to the defining file only, and fails on a damaged file or a
full disk.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, serialize

Function = TypeVar("Function", bound=Callable[..., Any])
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (forge[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def jit(function: Function, **options: Any) -> Function:
    """Compile on first use, and keep the result on disk. `options` are numba's."""
    compiled = numba.njit(error_model="numpy", **options)(function)
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        keep_on_disk(compiled, function.__code__.co_filename)
    return cast(Function, compiled)


def jit_fused(function: Function) -> Function:
    """As `jit`, where a product and a sum may be one instruction, and so rounded only once."""
    return jit(function, fastmath={"contract"})


def keep_on_disk(dispatcher: Any, source: str) -> None:
    """Cache a jitted function until the file `source`, or one of Forge's that it imports, changes.

    Where no folder is writable, it is compiled in every process.
    """
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(dispatcher.py_func, Path(source))


class _Cache(caching.FunctionCache):
    """A file for each signature and processor. It starts with a checksum of sources and code."""

    def __init__(self, function: Any, source: Path) -> None:
        super().__init__(function)
        self._cache_file: Any = self  # numba calls its `load` and `save`
        self._stamp = _stamp(source)  # now, since the files may be edited before the first call

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next launch its time
            super().save_overload(signature, compiled)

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
        variant = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.code")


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
