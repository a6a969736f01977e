"""Turns an update's report into metrics."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from forge.config import Config
from forge.learn.tally import Tally, add_up, statistics
from forge.trinity.messages import Report
from forge.trinity.players import Player

WINDOW_LIVES, WINDOW_UPDATES = 50, 32


class Scoreboard:
    """Life statistics cover a window: the fewest last updates in which 50 lives ended, up to 32."""

    def __init__(self, config: Config, players: Sequence[Player]) -> None:
        self._config, self._players = config, [player for player in players if not player.guest]
        # Opponents that do not learn are left out: in a zero-sum game they would cancel the score.
        self._scored = [index for index, player in enumerate(players) if player.learns]
        self._width = len(players)
        self.window: deque[Tally] = deque(maxlen=WINDOW_UPDATES)

    @property
    def settled(self) -> bool:
        """Whether the window is full, so that its score is fit to rank checkpoints by."""
        return len(self.window) == WINDOW_UPDATES or self._lives(self.window) >= WINDOW_LIVES

    def set_window(self, saved: list[Tally]) -> None:
        """Take a checkpoint's window, unless it counts other players."""
        self.window.extend(tally for tally in saved if len(tally["steps"]) == self._width)

    def metrics(self, report: Report) -> dict[str, Any]:
        """Add an update to the window, and give its statistics and figures."""
        self.window.append(report.tally)
        while self._lives(list(self.window)[1:]) >= WINDOW_LIVES:
            self.window.popleft()
        total = add_up(self.window)
        metrics = self._statistics(total, self._scored)
        populations = [self._statistics(total, index) for index in range(len(self._players))]
        figures = report.figures.items()
        for (population, name), (summed, count) in figures:
            if population is not None and population < len(populations):
                populations[population][name] = float(summed / count)
        for name, (summed, count) in add_up({name: pair} for (_, name), pair in figures).items():
            metrics[name] = float(summed / count)
        names = (player.name for player in self._players)
        return {**metrics, "populations": dict(zip(names, populations, strict=True))}

    def _statistics(self, total: Tally, players: int | list[int]) -> dict[str, Any]:
        result, latest = statistics(total, self._config, players), self.window[-1]
        del result["agent_steps"]
        result["deaths"] = int(latest["deaths"][players].sum()) if "deaths" in latest else 0
        if "lives" not in latest or not latest["lives"][players].any():
            result["return"] = None
        return result

    def _lives(self, tallies: Any) -> float:
        return sum(tally["lives"][self._scored].sum() for tally in tallies if "lives" in tally)
