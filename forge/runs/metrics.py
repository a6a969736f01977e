"""A run's metrics: one line of metrics.jsonl and one TensorBoard event per update."""

import contextlib
import io
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from forge.errors import UsageError
from forge.runs import disk, events

FILE = "metrics.jsonl"
WARMING_UP = "warming_up"
"""The key of an update whose lifetime rests on too few deaths."""


class MetricsLog:
    """Continues a run's logs from a checkpoint's counters, which are 0 for a new run.

    Writes are unbuffered, so that readers see them at once and a killed trainer loses none.
    """

    def __init__(self, run: Path, update: int, agent_steps: int) -> None:
        self._what = f"the metrics in {run}"
        if (run / FILE).is_symlink():
            raise UsageError(f"{run / FILE} is a link, and would be overwritten. Put a copy there.")
        with disk.writing(self._what), contextlib.ExitStack() as files:
            self._lines = files.enter_context(io.FileIO(run / FILE, "a+"))
            kept = (end for end, metrics in whole_lines(run) if metrics["update"] <= update)
            size = self._lines.truncate(max(kept, default=0))  # atomic, and needs no free space
            if size and os.pread(self._lines.fileno(), 1, size - 1) != b"\n":
                self._append(self._lines, b"\n")
            self._events = files.enter_context(io.FileIO(events.next_file(run), "a"))
            self._append(self._events, events.opening(agent_steps + 1 if update else 0))
            self._files = files.pop_all()

    def write(self, metrics: dict[str, Any]) -> None:
        """Log one update. Nested names are joined by slashes in TensorBoard."""
        scalars: dict[str, float] = {}
        line = json.dumps(_strict(metrics, "", scalars), allow_nan=False) + "\n"
        scalars = numbers(shown(metrics)) if WARMING_UP in metrics else scalars
        self._append(self._lines, line.encode())
        self._append(self._events, events.scalars(scalars, int(metrics["agent_steps"])))

    def image(self, tag: str, pixels: np.ndarray, agent_steps: int) -> None:
        """Show a uint8 HxWx3 picture in TensorBoard."""
        self._append(self._events, events.image(tag, pixels, int(agent_steps)))

    def flush(self) -> None:
        """Make what was written survive a power cut."""
        with disk.writing(self._what):
            os.fsync(self._lines.fileno())
            os.fsync(self._events.fileno())

    def close(self) -> None:
        with disk.writing(self._what):
            self._files.close()

    def _append(self, file: io.FileIO, data: bytes) -> None:
        with disk.writing(self._what):
            written = 0
            try:
                while written < len(data):
                    written += file.write(data[written:])
            except OSError:
                file.truncate(file.seek(0, os.SEEK_END) - written)  # leave no half record
                raise


def read_metrics(run: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Every whole line of the run's metrics.jsonl. The run may still be training."""
    try:
        return [metrics for _, metrics in whole_lines(Path(run))]
    except OSError as error:
        raise UsageError(f"Cannot read {Path(run) / FILE}: {error.strerror}.") from None


def shown(metrics: dict[str, Any]) -> dict[str, Any]:
    """An update as curves and displays give it: with no lifetime yet while it is warming up."""
    if WARMING_UP not in metrics:
        return metrics

    def without(figures: dict[str, Any]) -> dict[str, Any]:
        names = ["lifetime", "score"] if figures["score"] == figures["lifetime"] else ["lifetime"]
        return figures | dict.fromkeys(names)

    populations = {name: without(one) for name, one in metrics["populations"].items()}
    return without(metrics) | {"populations": populations, WARMING_UP: None}


def numbers(metrics: dict[str, Any]) -> dict[str, float]:
    """An update's finite numbers. Nested names are joined by slashes."""
    scalars: dict[str, float] = {}
    _strict(metrics, "", scalars)
    return scalars


def whole_lines(run: Path, start: int = 0) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each whole update, after the offset at which it ends. The last may lack its line break."""
    with (run / FILE).open("rb") as file:
        end = file.seek(start)
        for line in file:
            end += len(line)
            try:
                metrics = json.loads(line)
            except ValueError:
                continue
            if isinstance(metrics, dict) and isinstance(metrics.get("update"), int):
                yield end, metrics


def _strict(metrics: dict[Any, Any], prefix: str, scalars: dict[str, float]) -> dict[str, Any]:
    """The metrics as strict JSON. Their finite numbers are also added to `scalars`."""
    plain: dict[str, Any] = {}
    for key, value in metrics.items():
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, (float, int)):
            if math.isfinite(value):
                scalars[f"{prefix}{key}"] = value
            else:
                value = None
        elif isinstance(value, dict):
            value = _strict(value, f"{prefix}{key}/", scalars)
        plain[str(key)] = value
    return plain
