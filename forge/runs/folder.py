"""A run's folder, and the lock that lets one trainer write to it."""

import contextlib
import fcntl
import importlib.metadata
import json
import logging
import os
import platform
import re
import subprocess
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import psutil

import forge
from forge.config import Config
from forge.errors import ForgeError, UsageError
from forge.runs import checkpoints, disk, metrics

_PACKAGES = ("torch", "numpy", "numba", "ray", "gymnasium", "pettingzoo", "safetensors")

log = logging.getLogger(__name__)
_open_folders: "weakref.WeakSet[RunFolder]" = weakref.WeakSet()


def holds_run(path: str | os.PathLike[str]) -> bool:
    """Whether the folder has a checkpoint, even a damaged one."""
    try:
        return bool(checkpoints.listed(Path(path).expanduser()))
    except OSError as error:
        raise UsageError(f"Cannot read the run folder {path}: {error.strerror}.") from None


def run_to_resume(config: Config) -> str | None:
    """The RUN that a config continues, if it continues one."""
    if config.resume != "auto":
        return config.resume
    if config.run_dir is None:
        raise UsageError("resume=auto needs run_dir, the folder to look in.")
    return config.run_dir if holds_run(config.run_dir) else None


class RunFolder:
    """A locked run folder. `path` is absolute."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._lock = (path / ".lock").open("ab", buffering=0)
        _open_folders.add(self)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UsageError(
                f"Another trainer is writing to {path} and holds its lock. "
                "Stop it, or choose another --run-dir."
            ) from None
        except OSError as error:
            log.warning(f"Cannot lock {path} ({error.strerror}). Start no second trainer on it.")

    @classmethod
    def create(cls, path: str | os.PathLike[str] | None, name: str) -> Self:
        """Take `path` for a new run, or a fresh folder under runs/ when it is None."""
        with _usable("runs" if path is None else path):
            place = _fresh_folder(name) if path is None else Path(path).expanduser()
            _refuse_run(place)
            place.mkdir(parents=True, exist_ok=True)
            with cls(place)._taking_over() as folder:
                _refuse_run(place)  # another trainer may have come and gone before the lock
            return folder

    @classmethod
    def reopen(cls, checkpoint: checkpoints.Checkpoint) -> Self:
        """Take a run's folder to continue from `checkpoint`, its newest intact one."""
        with _usable(checkpoint.run), cls(checkpoint.run)._taking_over() as folder:
            if not checkpoint.is_latest:
                raise UsageError(
                    f"{checkpoint.path} is not the run's latest checkpoint, and continuing in its "
                    "folder would overwrite what came after. Give a new --run-dir."
                )
            for update, place in checkpoints.numbered(folder.path).items():
                if update > checkpoint.update:
                    aside = disk.set_aside(place, "damaged")
                    log.warning(f"Moved the damaged checkpoint {place.name} to {aside}.")
        return folder

    def write_config(self, saved: dict[str, Any]) -> None:
        """Write config.json: the result of `save_config`, the versions and the git commit."""
        record = {"versions": _versions(), "git_commit": _git_commit(), **saved}
        text = json.dumps(record, indent=2, allow_nan=False) + "\n"
        with disk.writing(self.path / "config.json"):
            disk.replace_file(self.path / "config.json", text.encode())

    def follow_move(self) -> None:
        """Have `path` name the folder again, if somebody has renamed it. The lock went along."""
        if self._is_at(self.path):
            return
        opened = psutil.Process().open_files()
        places = [Path(one.path).parent for one in opened if one.fd == self._lock.fileno()]
        if places and self._is_at(places[0]):
            log.warning(f"The run folder has moved to {places[0]}, and the run goes on there.")
            self.path = places[0]
        elif not (self.path / "config.json").exists():
            raise ForgeError(
                f"The run folder {self.path} was deleted, or moved to another disk, during "
                "training. Resume it from where it is now."
            )

    def _is_at(self, path: Path) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(os.fstat(self._lock.fileno()), (path / ".lock").stat())
        return False

    def close(self) -> None:
        """Release the lock."""
        if not self._lock.closed:
            # A child forked a moment ago may not have dropped its copy yet.
            with contextlib.suppress(OSError):
                fcntl.flock(self._lock, fcntl.LOCK_UN)
            self._lock.close()

    @contextlib.contextmanager
    def _taking_over(self) -> Iterator[Self]:
        """Clear the last writer's leftovers if the block passes, and let go if it fails."""
        try:
            yield self
            disk.clear_leftovers(self.path)
            disk.clear_leftovers(self.path / checkpoints.FOLDER)
        except BaseException:
            self.close()
            raise


def _drop_inherited_locks() -> None:
    """A forked child shares its parent's locks, and would hold them past the parent's death."""
    for folder in _open_folders:
        folder._lock.close()


os.register_at_fork(after_in_child=_drop_inherited_locks)


@contextlib.contextmanager
def _usable(path: str | os.PathLike[str]) -> Iterator[None]:
    with disk.writing(f"to {path}"):
        try:
            yield
        except OSError as error:
            if error.errno in disk.FULL:
                raise
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(
                f"Cannot use {path} as a run folder: {cause}. Choose another --run-dir."
            ) from None


def _refuse_run(path: Path) -> None:
    if holds_run(path):
        raise UsageError(
            f"{path} already holds a run. Continue it with --resume {path}, "
            "or choose another --run-dir."
        )
    # A launch that died before its first checkpoint leaves Forge's config, and no metrics yet.
    config, lines = path / "config.json", path / metrics.FILE
    if config.exists() and not _is_forges(config):
        raise UsageError(f"{config} would be overwritten. Choose another --run-dir.")
    if lines.exists() and lines.stat().st_size:
        raise UsageError(f"{lines} would be overwritten. Choose another --run-dir.")


def _is_forges(config_file: Path) -> bool:
    try:
        return "forge" in json.loads(config_file.read_bytes())["versions"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _fresh_folder(name: str) -> Path:
    plain_name = re.sub(r"[^\w.]+", "-", name).strip("-.")[-60:] or "run"
    stem = f"{plain_name}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    path, copies = Path("runs", stem), 1
    while True:
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            return path
        copies += 1
        path = Path("runs", f"{stem}-{copies}")


def _versions() -> dict[str, str]:
    versions = {"forge": forge.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """The commit of the working directory's repository, or else of Forge's own checkout."""
    checkout = Path(forge.__file__).parent.parent
    for place in [".", *([str(checkout)] if (checkout / ".git").exists() else [])]:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", place, "rev-parse", "HEAD"]
            answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=5)
            return answer.stdout.strip()
    return None
