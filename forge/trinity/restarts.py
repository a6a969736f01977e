"""Counts the realms that fail, and decides when a run has had too many."""

import logging
import traceback
from collections.abc import Sequence

from forge.cluster import Lost

log = logging.getLogger(__name__)


class Restarts:
    """`count` is the realms replaced. Those lost together, as with a node, are one failure."""

    def __init__(self, limit: int) -> None:
        self.count, self._failures, self._limit = 0, 0, limit

    def allow(self, failures: Sequence[BaseException]) -> None:
        """Announce the replacements, or raise the failure that is past the limit."""
        loss_counted = False
        for failure in failures:
            lost = isinstance(failure, Lost)
            self._failures += not (lost and loss_counted)
            loss_counted |= lost
            if self._failures > self._limit:
                log.error(f"A realm failed after {self.count} restarts (max_restarts). Stopping.")
                raise failure
            self.count += 1
            # The first of the user's exceptions is shown whole; later ones are likely the same.
            lines = (
                traceback.format_exception(failure)
                if self.count == 1 and not lost
                else traceback.format_exception_only(failure)[:1]
            )
            log.warning(f"Replacing a realm (restart {self.count}). {''.join(lines).strip()}")
