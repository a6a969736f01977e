"""Checks and reads a `score` that names a figure of whole episodes."""

from typing import Any

from forge.config import Config
from forge.config.scores import is_of_episodes
from forge.envs.base import Env
from forge.errors import UsageError, suggest
from forge.text import listed


def check_score(config: Config, env: Env) -> None:
    """Refuse such a score where it could never have a value, or would be passed over."""
    score, sides = config.score, env.side_names
    if not is_of_episodes(score):
        return
    if env.persistent:
        raise UsageError(
            f"score={score} is a figure of whole episodes, and this world never resets. "
            "Give --score return or --score lifetime."
        )
    if config.pbt:
        raise UsageError(
            f"pbt ranks single policies, and score={score} belongs to all that play an episode. "
            "Give --score return, which includes a side's reward."
        )
    if not score.startswith("side/"):
        return
    if not any(score.startswith(f"side/{side}/") for side in sides):
        hint = suggest(score.split("/")[1], sides)
        raise UsageError(f"score={score} names no side. There are: {listed(sides)}.{hint}")
    if len(sides) == 1 and (key := score.removeprefix(f"side/{sides[0]}/")) != "return":
        raise UsageError(f"This game has one side only, so give --score episode/{key}.")


def episode_score(figures: dict[str, Any], score: str) -> float | None:
    """The figure, or None while no episode counts. Episodes without its key count as 0."""
    return figures.get(score, None if figures["team_return"] is None else 0.0)


def missing_score(figures: dict[str, Any], score: str) -> str | None:
    """A warning, if episodes have ended and none had the score's key."""
    if score in figures or figures["team_return"] is None:
        return None
    known = sorted(filter(is_of_episodes, figures))
    return (
        f"No episode so far has had the key of score={score}, so the score is 0."
        f"{suggest(score, known)} There are: {listed(known, 12)}."
    )
