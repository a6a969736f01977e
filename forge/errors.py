"""The errors that Forge raises on purpose. Commands print them as one message."""

import difflib
import importlib
import traceback
from collections.abc import Iterable
from types import ModuleType

__all__ = ["EnvError", "ForgeError", "UsageError"]


class ForgeError(Exception):
    """A failure that Forge reports in one message. Commands exit with 1."""


class UsageError(ForgeError, ValueError):
    """A mistake in the settings or the user's code. Commands exit with 2."""


class EnvError(UsageError):
    """An environment broke its contract."""


def exited(stop: SystemExit) -> ForgeError:
    """The failure that it is when an environment, or other code that Forge calls, exits."""
    place = traceback.extract_tb(stop.__traceback__)[-1]
    return ForgeError(
        f"{place.filename}, line {place.lineno}, called sys.exit({stop.code!r}) in {place.name}(), "
        "before the work was done."
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"The package '{error.name}' is missing. "
            f"In Forge's folder, run: pip install '.[{extra}]'"
        ) from None
