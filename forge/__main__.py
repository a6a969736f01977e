"""The `forge` script: `forge COMMAND ...` is `python -m forge.COMMAND ...`."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from typing import NoReturn

from forge import __version__, cli
from forge.errors import UsageError, suggest

# Described here so that --help imports none of them.
COMMANDS = {
    "train": "train populations, or resume a run",
    "evaluate": "score a run or a baseline on unseen seeds",
    "check": "find what is wrong with an environment",
    "tournament": "rate several runs' populations in shared worlds",
    "watch": "watch a run live, or record a replay",
    "report": "draw figures of runs",
    "plan": "search for good actions from saved states",
}


def main(argv: Sequence[str] | None = None) -> NoReturn:
    cli.run(_dispatch, argv)


def _dispatch(argv: Sequence[str] | None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    present = [name for name in COMMANDS if importlib.util.find_spec(f"forge.{name}")]
    if command in present:
        return importlib.import_module(f"forge.{command}").main(rest)
    if command == "--version":
        print(f"forge {__version__}")
    elif command in ("-h", "--help", "help"):
        print("usage: forge COMMAND [--help] ...\n       forge --version\n\ncommands:")
        for name in present:
            print(f"  {name:<12}{COMMANDS[name]}")
    else:
        hint = suggest(command, [*present, "--help", "--version"])
        raise UsageError(f"Unknown command '{command}'.{hint} See forge --help.")
    return 0


if __name__ == "__main__":
    main()
