"""Text files that a game's name stands for, as in overcooked:kitchen.txt.

A run keeps their lines among its readings, so it plays the same game after an edit or a move.
"""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forge.config import Config, origins
from forge.errors import UsageError

FILES = "files"
"""The key among a config's readings."""
_MAX_BYTES = 65_536

log = logging.getLogger(__name__)


def lines_by_keyword(keywords: Mapping[str, Any], config: Config) -> dict[str, list[str]]:
    """The lines of each `Path` among a name's keywords: as the run saved them, or else as now."""
    saved, lines = (origins(config).readings or {}).get(FILES, {}), {}
    for key, path in keywords.items():
        if isinstance(path, Path):
            lines[key] = saved[key] if key in saved else read_lines(path)
            with contextlib.suppress(UsageError):
                if key in saved and read_lines(path) != saved[key]:
                    log.warning(
                        f"'{path}' has changed, and the run keeps the {key} that it began with. "
                        "To train on the new one, start a run with --init-from RUN."
                    )
    return lines


def read_lines(path: Path) -> list[str]:
    """The lines of a small UTF-8 file, or a UsageError."""
    try:
        if not (path := path.expanduser()).is_file():
            raise UsageError(f"There is no file '{path}'.")
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"'{path}' is too large: the most is {_MAX_BYTES:,} bytes.")
        return path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UsageError(f"'{path}' is not UTF-8 text. Save it as that.") from None
    except (OSError, RuntimeError) as error:  # the second for an unknown ~user
        raise UsageError(f"'{path}' cannot be read: {error}.") from None
