"""Writes a run's folder: its config, its metrics, and its latest and best checkpoints."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from forge.config import WORLD_FIELDS, Config
from forge.errors import UsageError
from forge.runs import checkpoints, disk
from forge.runs.folder import RunFolder
from forge.runs.metrics import MetricsLog
from forge.saved_config import differences, save_config
from forge.trinity.cast import Cast
from forge.trinity.own_state import drop_unsavable
from forge.trinity.resume import Resume

_SCALE = {"score", "eval_every", *WORLD_FIELDS}
"""The fields that must be equal for two scores to be compared."""

log = logging.getLogger(__name__)


class Archivist:
    """Holds the folder's lock until it is closed."""

    def __init__(self, cast: Cast, name: str, resume: Resume | None) -> None:
        self._config = config = cast.config
        self._best_score, self._unsaved_best = -math.inf, None
        self._saved_at = time.monotonic()
        self.saved_update: int | None = None
        self.metrics: MetricsLog | None = None
        self._meta = {"config": save_config(config), **cast.describe()}
        self._outdated_best: checkpoints.Checkpoint | None = None
        self._warned: set[str] = set()
        if resume is not None and resume.in_place:
            self._folder = RunFolder.reopen(resume.checkpoint.run, resume.checkpoint)
            self.saved_update = resume.checkpoint.update
            self._meet_saved_best()
        else:
            self._folder = RunFolder.create(config.run_dir, name)
        self.path = self._folder.path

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
        # The best goes first. After a kill it may be newer than the latest, but is never lost.
        if self._unsaved_best is not None:
            self._save_best(*self._unsaved_best)
        meta = {**self._meta, "inexact": self._what_is_left_out(parts) or inexact}
        checkpoints.save(self.path, update, meta, parts, keep=self._config.keep_checkpoints)
        self._unsaved_best, self.saved_update, self._saved_at = None, update, time.monotonic()

    def close(self) -> None:
        try:
            if self.metrics is not None:
                self.metrics.close()
        finally:
            self._folder.close()

    def _meet_saved_best(self) -> None:
        """Compete with the folder's best, unless its score is of another kind."""
        if checkpoints.BEST in checkpoints.listed(self._folder.path):
            with contextlib.suppress(UsageError):
                best = checkpoints.find(f"{self._folder.path}:best", [])
                if _SCALE.isdisjoint(differences(best.meta["config"], self._meta["config"])):
                    self._best_score = best.meta["score"]
                else:
                    self._outdated_best = best

    def _save_best(self, update: int, parts: dict[str, Any]) -> None:
        if self._outdated_best is not None:
            aside = disk.set_aside(self._outdated_best.path, "earlier")
            log.info(f"Scores have another meaning now, so the old best has moved to {aside}.")
            self._outdated_best = None
        drop_unsavable(parts)
        meta = {"inexact": "the best checkpoint holds no worlds", "score": self._best_score}
        keep = self._config.keep_checkpoints
        checkpoints.save(self.path, update, self._meta | meta, parts, best=True, keep=keep)

    def _what_is_left_out(self, parts: dict[str, Any]) -> str | None:
        """Take out what the user's code keeps from being saved, and warn of it once."""
        advice = {}
        for realm in parts.get("realms", []):
            if problem := realm.pop("problem", None):
                advice["the environment's get_state failed"] = problem.strip()
        for name in drop_unsavable(parts):
            advice[f"{name} cannot be saved"] = "Use numpy arrays and JSON values, by text keys."
        for reason in advice.keys() - self._warned:
            log.warning(f"This run will not resume exactly: {reason}. {advice[reason]}")
        self._warned.update(advice)
        return "; ".join(advice) or None
