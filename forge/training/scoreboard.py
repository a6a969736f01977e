"""Turns an update's report into metrics."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from forge.config import Config
from forge.experience.life_stats import (
    LifeStats,
    add_up,
    episode_statistics,
    is_episodic,
    of_survivors,
    statistics,
)
from forge.populations.players import Player
from forge.runs.metrics import WARMING_UP
from forge.trinity.messages import Report

WINDOW_LIVES, WINDOW_UPDATES = 50, 32

log = logging.getLogger(__name__)


class Scoreboard:
    """Life statistics cover a window: the fewest last updates in which 50 lives ended, up to 32.

    Where lives end in episodes, updates in which none did stay out of it.
    """

    def __init__(self, config: Config, players: Sequence[Player]) -> None:
        self._config, self._players = config, [player for player in players if not player.extra]
        # Opponents that do not learn are left out: in a zero-sum game they would cancel the score.
        self._scored = [index for index, player in enumerate(players) if player.learns]
        self._width = len(players)
        self._window: deque[LifeStats] = deque(maxlen=WINDOW_UPDATES)
        self.env_steps = self._updates = self._deaths = 0
        self._is_warm = False
        self._replaced: set[str] = set()

    @property
    def settled(self) -> bool:
        """Whether the score rests on enough lives to rank checkpoints by."""
        enough = self._is_warm and self._lives(self._window) >= WINDOW_LIVES
        return enough or self._updates >= WINDOW_UPDATES

    def get_state(self) -> dict[str, Any]:
        warm_up = {"updates": self._updates, "deaths": self._deaths, "over": self._is_warm}
        return {"window": list(self._window), "env_steps": self.env_steps, "warm_up": warm_up}

    def set_state(self, saved: dict[str, Any]) -> None:
        """Restore the counts, and the window if it has the same number of players."""
        self._window.extend(one for one in saved["window"] if len(one["steps"]) == self._width)
        self.env_steps, warm_up = saved["env_steps"], saved["warm_up"]
        self._updates, self._deaths = warm_up["updates"], warm_up["deaths"]
        self._is_warm = warm_up["over"]

    def metrics(self, report: Report) -> dict[str, Any]:
        """Add an update to the window, and give its statistics and figures."""
        latest = report.stats
        total = self._add(latest)
        metrics = {"env_steps": self.env_steps, **self._statistics(total, latest, self._scored)}
        metrics |= episode_statistics(total) | ({} if self._is_warm else {WARMING_UP: True})
        populations = [self._statistics(total, latest, i) for i in range(len(self._players))]
        figures = report.figures.items()
        for (population, name), (summed, count) in figures:
            if population is not None and population < len(populations):
                populations[population][name] = float(summed / count)
        for name, (summed, count) in add_up({name: pair} for (_, name), pair in figures).items():
            if name in metrics and name not in self._replaced:
                self._replaced.add(name)
                log.warning(f"Your logged '{name}' replaces Forge's own metric of that name.")
            metrics[name] = float(summed / count)
        names = (player.name for player in self._players)
        return {**metrics, "populations": dict(zip(names, populations, strict=True))}

    def _add(self, latest: LifeStats) -> LifeStats:
        """Count an update, and give the window's sums."""
        self._updates += 1
        self.env_steps += int(latest["ticks"].sum())
        self._deaths += _deaths(latest, self._scored)
        # All are born at once, so there are too few deaths per step until they have been replaced.
        replaced = self._deaths >= max(WINDOW_LIVES, int(latest["survivors"][self._scored].sum()))
        self._is_warm |= is_episodic(latest) or replaced or self._updates >= WINDOW_UPDATES
        if not is_episodic(latest) or _deaths(latest, slice(None)):
            self._window.append(latest)
        while self._lives(list(self._window)[1:]) >= WINDOW_LIVES:
            self._window.popleft()
        return add_up(self._window or [latest]) | of_survivors(latest)

    def _statistics(
        self, total: LifeStats, latest: LifeStats, players: int | list[int]
    ) -> dict[str, Any]:
        result = statistics(total, self._config, players)
        del result["agent_steps"]
        result["deaths"] = _deaths(latest, players)
        if not is_episodic(latest) and (
            "lives" not in latest or not latest["lives"][players].any()
        ):
            result["return"] = None
        return result

    def _lives(self, updates: Iterable[LifeStats]) -> float:
        counts = (stats.get("whole_lives", stats.get("lives")) for stats in updates)
        return sum(lives[self._scored].sum() for lives in counts if lives is not None)


def _deaths(stats: LifeStats, players: int | list[int] | slice) -> int:
    return int(stats["deaths"][players].sum()) if "deaths" in stats else 0
