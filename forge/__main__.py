"""The `forge` script: `forge COMMAND ...` is `python -m forge.COMMAND ...`."""

import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from forge import __version__, cli
from forge.errors import UsageError, suggest

# Described here so that --help imports none of them.
COMMANDS = {
    "train": "train populations, or resume a run",
    "sweep": "train a grid of settings and seeds, or search for the best",
    "evaluate": "score a run or a baseline on unseen seeds",
    "check": "find what is wrong with an environment",
    "tournament": "rate several runs' populations in shared worlds",
    "watch": "watch a run live, or record a replay",
    "report": "draw figures of runs, and compare them",
    "plan": "search for good actions from saved states",
    "export": "write a policy as one file that runs without Forge",
}


def main(argv: Sequence[str] | None = None) -> NoReturn:
    cli.run(_dispatch, argv)


def _dispatch(argv: Sequence[str] | None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in COMMANDS:
        return importlib.import_module(f"forge.{command}").main(rest)
    if command == "--version":
        print(f"forge {__version__}")
    elif command in ("-h", "--help", "help"):
        print("usage: forge COMMAND [--help] ...\n       forge --version\n\ncommands:")
        for name, purpose in COMMANDS.items():
            print(f"  {name:<12}{purpose}")
    else:
        hint = suggest(command, [*COMMANDS, "--help", "--version"])
        raise UsageError(f"Unknown command '{command}'.{hint} See forge --help.")
    return 0


if __name__ == "__main__":
    main()
