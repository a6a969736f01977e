"""Neural MMO's policy gradient (Suarez et al., 2019), on the Monte Carlo returns of whole lives."""

from typing import Any

from forge.algorithms.ppo import PPO
from forge.config import setting

LONGEST_LIFE = 1000
_USUAL_LIFE = 200


class Lives(PPO):
    """Neural MMO's policy gradient: one step on the Monte Carlo returns of `batch_lives` lives.

    Unfinished lives wait for a later update, and PPO's clipped ratio covers their older weights. It
    sets `epochs`, `minibatches` and `gae_lambda` to 1, and `max_life` to 1,000 if that is unset.
    """

    batch_lives: int = setting(
        int, 16, "finished lives per update, over all realms", low=1, high=1_000_000
    )
    whole_lives = True

    def fixed_fields(self) -> dict[str, Any]:
        # Without a limit, one life that never ends would hold its rows for good.
        max_life = self.config.max_life or LONGEST_LIFE
        return {"epochs": 1, "minibatches": 1, "gae_lambda": 1, "max_life": max_life}

    @property
    def ticks_held(self) -> int:
        return min(self.config.max_life or LONGEST_LIFE, _USUAL_LIFE)

    def has_played(self, ticks: int, lives: float) -> bool:
        return lives >= self.batch_lives
