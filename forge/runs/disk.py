"""File operations that a crash or a full disk cannot leave half done."""

import contextlib
import errno
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from forge.errors import ForgeError, UsageError

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TEMPORARY = ".forge-tmp-"


def writable_file(name: str, flag: str) -> Path:
    """The file that a flag names, with its folder made."""
    file = Path(os.path.expanduser(name))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        is_writable = not file.is_dir() and os.access(file.parent, os.W_OK)
    except OSError:
        is_writable = False
    if not is_writable:
        raise UsageError(f"Cannot write {file}. Give {flag} a file in a folder you can write.")
    return file


@contextlib.contextmanager
def writing(what: str | Path) -> Iterator[None]:
    """Turn the system's refusal to write into one clear message."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
        advice = "Fix that"
        if error.errno in FULL:
            cause, advice = f"the disk is full ({cause})", "Free some space"
        raise ForgeError(
            f"Cannot write {what}: {cause}. Earlier checkpoints are unharmed. "
            f"{advice}, then continue with --resume."
        ) from None


def temporary(path: Path) -> Path:
    """Where `path` is kept while it is not whole. Readers never look there."""
    return path.with_name(_TEMPORARY + path.name)


def write_synced(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Make the folder's new and renamed entries survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot
            raise
    finally:
        os.close(descriptor)


def replace_file(path: Path, data: bytes) -> None:
    """Leave either the old contents or the new."""
    draft = temporary(path)
    try:
        write_synced(draft, data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def set_aside(path: Path, label: str) -> Path:
    """Rename to the first free NAME.LABEL-N."""
    names = (path.with_suffix(f".{label}-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def discard(folder: Path) -> None:
    """Delete a folder if it exists, out of sight so that no half of it is ever seen."""
    if folder.exists():
        doomed = temporary(folder.with_name(folder.name + ".deleted"))
        shutil.rmtree(doomed, ignore_errors=True)
        folder.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)


def clear_leftovers(folder: Path) -> None:
    """Delete what a killed writer left in `folder`."""
    for leftover in folder.glob(_TEMPORARY + "*"):
        if leftover.is_dir():
            shutil.rmtree(leftover, ignore_errors=True)
        else:
            leftover.unlink()
