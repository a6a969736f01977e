"""Has a run play, to draw its maps."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from forge.config import Config
from forge.display.frames import has_tile_map
from forge.envs.source import EnvSource
from forge.experience.rollout import take
from forge.play.counting import WARM_UP
from forge.play.watched_match import WatchedMatch
from forge.runs import checkpoints
from forge.runs.trust import config_of, is_trusting, trusting
from forge.study.maps import figures
from forge.study.maps.neighbour import can_place_neighbour, neighbour_effect
from forge.study.maps.survey import Survey

_PROBED_OBSERVATIONS = 32


def offers_map(config: Config) -> bool:
    with contextlib.closing(EnvSource(config).make(1)) as env:
        env.reset(0)
        return has_tile_map(env)


def why_no_maps(checkpoint: checkpoints.Checkpoint | None, given: Config) -> str | None:
    """Asks a baseline's world, or a run's as it was saved: the flags may be meant for another."""
    try:
        plain = trusting(type(given), is_trusting(given))
        config = config_of(checkpoint, plain) if checkpoint else given
        return None if offers_map(config) else "its world has no tiles."
    except Exception as error:
        if checkpoint is None:
            raise
        # Its curves need no world, and may be drawn where that cannot be made.
        return f"its world cannot be made here. {error}"


def draw_maps(
    run: str, name: str, given: Config, ticks: int, seed: int
) -> Iterator[tuple[str, Any]]:
    """Each figure that the run has, after its kind."""
    with WatchedMatch([run], given, seed) as watched:
        match, env = watched.match, watched.match.env
        assert has_tile_map(env)
        rules = env.rules
        reach = min(rules.radius, max(rules.melee_range, rules.ranged_range, rules.mage_range))
        survey = Survey(len(watched.names), env.snapshot(0)["tiles"], reach)
        for _ in range(WARM_UP):
            match.tick()
        # Every critic is asked about the same situations, so that the panels compare.
        living = np.random.default_rng(seed).permutation(np.flatnonzero(env.alive))
        obs = take(env.obs[0], living[:_PROBED_OBSERVATIONS])
        asked = match.players if len(living) and can_place_neighbour(obs) else []
        critics = [player for player in asked if player.script is None and player.fits(env, 0)]
        changes = {player.name: neighbour_effect(player, obs) for player in critics}
        for _ in range(ticks):
            match.tick()
            survey.add(env.snapshot(0), watched.population, match.inspect()[0])
    yield "exploration", figures.exploration_map(survey, name)
    yield "niches", figures.niche_maps(survey, watched.names, name)
    if np.isfinite(survey.mean_value).any():
        yield "value", figures.value_map(survey, name)
    if changes:
        yield "neighbour", figures.neighbour_maps(changes, name)
    if env.combat:
        yield "attacks", figures.attack_maps(survey, name)
