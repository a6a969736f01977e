"""Where a run's metrics go besides its folder. Nothing that happens there stops training."""

import contextlib
import copy
import itertools
import logging
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forge.config.importing import import_object
from forge.errors import UsageError, require, suggest
from forge.runs import disk
from forge.runs.metrics import numbers, shown, whole_lines
from forge.runs.trackers import TRACKERS, Ending, Tracker, log_in_to_wandb

Callback = Callable[[dict[str, Any]], object]

SEND_SECONDS = 1.0
LONGEST_PAUSE = 300.0
CLOSE_SECONDS = 60.0
_ROWS_AT_ONCE = 100
_IDENTITY = "tracking-id"

log = logging.getLogger(__name__)


class Loggers:
    """The trackers and callbacks of the setting `log`. Making one checks the names and login."""

    def __init__(self, names: str | None) -> None:
        self._trackers: list[str] = []
        self._callbacks: list[_Guarded] = []
        self._senders: list[_Sender] = []
        for name in dict.fromkeys(part.strip() for part in (names or "").split(",")):
            if ":" in name:
                self._callbacks.append(_Guarded(import_object(name)))
            elif name.lower() in TRACKERS:
                require(name.lower(), name.lower())
                self._trackers.append(name.lower())
            elif name.lower() not in ("", "tensorboard"):
                raise UsageError(
                    f"log takes wandb, mlflow and path/file.py:function, not '{name}'."
                    + suggest(name, TRACKERS)
                )
        if "wandb" in self._trackers:
            log_in_to_wandb()

    def begin(self, run: Path, saved_config: dict[str, Any], resumed: bool) -> None:
        """Start sending the run's metrics.jsonl. A resumed run goes on under its old identity."""
        file = run / _IDENTITY
        with disk.writing(file):
            if not resumed:
                file.unlink(missing_ok=True)
            if not self._trackers:
                return
            identity = file.read_text("ascii", "replace").strip() if file.is_file() else ""
            if not re.fullmatch(r"[\w-]{1,64}", identity):  # it goes into paths and queries
                identity = secrets.token_hex(8)
                disk.replace_file(file, identity.encode())
        settings = {name: value for name, value in saved_config.items() if name[0] != "_"}
        for name in dict.fromkeys(self._trackers):
            self._senders.append(_Sender(name, run, identity, settings))

    @contextlib.contextmanager
    def calling(self, callback: Callback | None) -> Iterator[None]:
        """Call one more function during a block."""
        before = self._callbacks
        self._callbacks = before if callback is None else [*before, _Guarded(callback)]
        try:
            yield
        finally:
            self._callbacks = before

    def call_back(self, metrics: dict[str, Any]) -> None:
        for callback in self._callbacks:
            callback(metrics)

    def follow(self, run: Path) -> None:
        """Read the metrics from this folder, to which the run may have been renamed."""
        for sender in self._senders:
            sender.run = run

    def close(self, ending: Ending) -> None:
        for sender in self._senders:
            sender.finish(ending)


class _Guarded:
    """A callback that gets a copy of the metrics, and whose first failure is shown."""

    def __init__(self, callback: Callback) -> None:
        if not callable(callback):
            raise UsageError(f"A logger is a function of an update's metrics, not {callback!r}.")
        self._callback, self._warned = callback, False

    def __call__(self, metrics: dict[str, Any]) -> None:
        try:
            self._callback(copy.deepcopy(metrics))
        except Exception:
            if not self._warned:
                name = getattr(self._callback, "__name__", repr(self._callback))
                log.warning(f"The logger {name} failed, and training goes on.", exc_info=True)
            self._warned = True


class _Sender:
    """A thread that follows metrics.jsonl, so that training never waits for a service.

    The file is its queue: what a failure or a kill kept from being sent goes out later.
    """

    def __init__(self, name: str, run: Path, identity: str, settings: dict[str, Any]) -> None:
        self._name, self.run, self._identity, self._settings = name, run, identity, settings
        self._tracker: Tracker | None = None
        self._sent_bytes = 0
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._follow, name=name, daemon=True)
        self._thread.start()

    def finish(self, ending: Ending) -> None:
        self._ending = ending
        self._finishing.set()
        self._thread.join(CLOSE_SECONDS)
        if self._thread.is_alive():
            self._give_up(f"it took over {CLOSE_SECONDS:.0f} s")

    def _follow(self) -> None:
        pause = SEND_SECONDS
        while not self._finishing.is_set():
            try:
                self._send_new_lines()
                pause = SEND_SECONDS
            except Exception as error:
                if pause == SEND_SECONDS:
                    log.warning(
                        f"Logging to {self._name} failed, and training goes on: {_brief(error)}."
                    )
                pause = min(4 * pause, LONGEST_PAUSE)
            self._finishing.wait(pause)
        try:
            self._send_new_lines().close(self._ending)
        except Exception as error:
            self._give_up(_brief(error))

    def _send_new_lines(self) -> Tracker:
        if self._tracker is None:
            self._tracker = TRACKERS[self._name](self.run, self._identity, self._settings)
        tracker, lines = self._tracker, whole_lines(self.run, self._sent_bytes)
        while batch := list(itertools.islice(lines, _ROWS_AT_ONCE)):
            new = [line for _, line in batch if line["agent_steps"] >= tracker.next_step]
            if new:
                tracker.send([numbers(shown(line)) for line in new])
            self._sent_bytes = batch[-1][0]
        return tracker

    def _give_up(self, why: str) -> None:
        log.warning(
            f"{self._name} may lack some of this run's metrics: {why}. "
            f"Resuming {self.run} sends them."
        )


def _brief(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
