"""A bounded pool of frozen past selves and scripted baselines, with ratings.

Every `league_every` updates, the scores of that interval count as one match for Plackett-Luce
ratings, and one seat of the pool is renewed. An opponent is drawn in proportion to 0.02 plus the
square of its chance to outscore the learners. In a cooperative game that favours helpful partners.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forge.models.model import Model

LEAST_ODDS = 0.02
"""Even an opponent that always loses is met now and then, so that its rating stays current."""


@dataclass
class Seat:
    """A place in the pool for snapshots of the learner `source`. Times are updates."""

    source: int
    taken_at: int | None = None
    retired_at: int | None = None


class League:
    """The pool and its ratings, by player. A snapshot is overwritten after its last life."""

    def __init__(
        self, models: dict[int, Model], sources: dict[int, int], scripts: list[int], lag: int
    ) -> None:
        """`sources` gives each seat's learner. Realms may play `lag` updates behind."""
        from openskill.models import PlackettLuce

        self._models, self._scripts, self._lag = models, scripts, lag
        self._seats = {index: Seat(source) for index, source in sources.items()}
        self._learners = sorted(set(sources.values()))
        # A large tau, because the learners' skill keeps changing.
        self._system = PlackettLuce(tau=1.0)
        self._ratings = {i: self._system.rating() for i in [*self._learners, *sources, *scripts]}

    @property
    def opponents(self) -> list[int]:
        """The players that new lives can be given to."""
        seats = self._seats.items()
        playing = [i for i, s in seats if s.taken_at is not None and s.retired_at is None]
        return playing + self._scripts

    def odds(self) -> dict[int, float]:
        """Relative weights: the squared chance that an opponent beats the learners."""
        odds = {}
        for opponent in self.opponents:
            pairs = ([[self._ratings[opponent]], [self._ratings[i]]] for i in self._learners)
            chance = np.mean([self._system.predict_win(pair)[0] for pair in pairs])
            odds[opponent] = LEAST_ODDS + float(chance) ** 2
        return odds

    def ratings(self) -> dict[int, float]:
        return {index: self._ratings[index].mu for index in self._learners + self.opponents}

    def rate(self, scores: dict[int, float]) -> None:
        """Count the scores of an interval as one match."""
        if len(scores) > 1:
            teams = [[self._ratings[index]] for index in scores]
            rated = self._system.rate(teams, scores=list(scores.values()))
            self._ratings |= {index: team[0] for index, team in zip(scores, rated, strict=True)}

    def make_room(self, update: int) -> None:
        """Mark the first empty seat for `admit`, or else the oldest snapshot's."""
        seats = [seat for seat in self._seats.values() if seat.retired_at is None]
        # Long lives keep retired seats waiting, and must not empty the pool.
        if 2 * len(seats) > len(self._seats):
            min(seats, key=lambda seat: seat.taken_at or -1).retired_at = update

    def admit(self, update: int, living: np.ndarray) -> None:
        """Take snapshots into the retired seats that are free. `living` is [players]."""
        for index, seat in self._seats.items():
            if seat.retired_at is None:
                continue
            drained = update > seat.retired_at + self._lag and not living[index]
            if seat.taken_at is None or drained:
                self._models[index].restore(self._models[seat.source].export())
                self._ratings[index] = self._system.rating(self._ratings[seat.source].mu)
                seat.taken_at, seat.retired_at = update, None

    def get_state(self) -> dict[str, Any]:
        return {
            "seats": [
                [seat.taken_at, seat.retired_at, self._models[index].export()]
                for index, seat in self._seats.items()
            ],
            "ratings": [[rating.mu, rating.sigma] for rating in self._ratings.values()],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for (index, seat), saved in zip(self._seats.items(), state["seats"], strict=True):
            seat.taken_at, seat.retired_at, model = saved
            self._models[index].restore(model)
        for index, saved in zip(self._ratings, state["ratings"], strict=True):
            self._ratings[index] = self._system.rating(*saved)
