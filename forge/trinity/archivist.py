"""Writes a run's folder: its config, its metrics, and its latest and best checkpoints."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from forge.config import Config
from forge.errors import UsageError
from forge.runs import checkpoints
from forge.runs.folder import RunFolder
from forge.runs.metrics import MetricsLog
from forge.saved_config import save_config
from forge.trinity.cast import Cast
from forge.trinity.resume import Resume


class Archivist:
    """Holds the folder's lock until it is closed."""

    def __init__(self, cast: Cast, name: str, resume: Resume | None) -> None:
        self._config = config = cast.config
        self._best_score, self._unsaved_best = -math.inf, None
        self._saved_at = time.monotonic()
        self.saved_update: int | None = None
        self.metrics: MetricsLog | None = None
        if resume is not None and resume.in_place:
            self._folder = RunFolder.reopen(resume.checkpoint.run, resume.checkpoint)
            self.saved_update = resume.checkpoint.update
            # After a kill, the best checkpoint can be newer than the latest.
            if resume.same_scale and checkpoints.BEST in checkpoints.listed(self._folder.path):
                with contextlib.suppress(UsageError):
                    best = checkpoints.find(f"{self._folder.path}:best", [])
                    self._best_score = best.meta["score"]
        else:
            self._folder = RunFolder.create(config.run_dir, name)
        self.path = self._folder.path
        self._meta = {"config": save_config(config), **cast.describe()}

    def begin(self, resolved: Config, update: int, agent_steps: int) -> None:
        """Write config.json, and drop any metrics from after `update`."""
        self._folder.write_config(save_config(resolved))
        self._meta["realms"] = resolved.realms
        self.metrics = MetricsLog(self.path, update, agent_steps)

    @property
    def checkpoint_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._config.checkpoint_seconds

    def offer_best(self, update: int, score: float | None, parts: Callable[[], Any]) -> None:
        """Keep a copy of a new best, to be written with the next checkpoint. Ties go to the new."""
        if score is not None and self._best_score <= score < math.inf:
            self._best_score, self._unsaved_best = score, (update, parts())  # type: ignore[assignment]

    def save(self, update: int, parts: dict[str, Any], inexact: str | None) -> None:
        """Write a checkpoint. `inexact` says why it cannot be resumed bit for bit."""
        assert self.metrics is not None
        self.metrics.flush()
        keep = self._config.keep_checkpoints
        meta = {**self._meta, "inexact": inexact}
        checkpoints.save(self.path, update, meta, parts, keep=keep)
        if self._unsaved_best is not None:
            best_update, best_parts = self._unsaved_best
            meta |= {"inexact": "the best checkpoint holds no worlds", "score": self._best_score}
            checkpoints.save(self.path, best_update, meta, best_parts, best=True, keep=keep)
        self._unsaved_best, self.saved_update, self._saved_at = None, update, time.monotonic()

    def close(self) -> None:
        try:
            if self.metrics is not None:
                self.metrics.close()
        finally:
            self._folder.close()
