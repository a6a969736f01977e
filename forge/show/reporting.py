"""Gathers what the report's figures need: the runs' metrics, and some play by each."""

import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from forge.config import Config
from forge.errors import UsageError
from forge.learn.rollout import take
from forge.runs import checkpoints
from forge.runs.metrics import read_metrics
from forge.show.neighbour import neighbour_effect
from forge.show.performance import Performance, short_names
from forge.trinity.evaluation import WARM_UP
from forge.trinity.players import BASELINES
from forge.view import figures
from forge.view.frames import is_survival
from forge.view.survey import Survey

_NOT_THE_EXPERIMENT = {
    *("seed", "run_dir", "resume", "steps", "updates", "seconds", "ray", "realms", "threads"),
    *("timeout", "max_restarts", "checkpoint_seconds", "keep_checkpoints", "render"),
}
_PROBED_OBSERVATIONS = 32

log = logging.getLogger(__name__)


def report(runs: Sequence[str], given: Config, ticks: int, seed: int) -> Iterator[tuple[str, Any]]:
    """Each figure with its file's stem. Every RUN is found before the first is drawn."""
    found = {run: checkpoints.find(run, []) for run in runs if run not in BASELINES}
    if not (found or given.built_in):
        raise UsageError("A baseline has only maps, which need the built-in world. Name a RUN.")
    if found:
        yield "curves", figures.learning_curves(over_seeds(list(found.values())))
    for run, name in zip(runs, short_names(runs), strict=True):
        built_in = given.built_in if run in BASELINES else _trained_built_in(found[run])
        if not built_in:
            log.info("%s gets no maps, which need the built-in world.", name)
            continue
        stem = "".join(c if c.isalnum() or c in "._" else "-" for c in name).strip("-")
        for kind, figure in _maps(run, name, given, ticks, seed):
            yield f"{stem}-{kind}", figure


def over_seeds(found: Sequence[checkpoints.Checkpoint]) -> dict[str, list[figures.Metrics]]:
    """The runs' metrics by label. Runs that differ only in seed, budget or place share one."""
    by_folder = {str(checkpoint.run): checkpoint for checkpoint in found}
    groups: dict[str, list[tuple[str, figures.Metrics]]] = {}
    for name, checkpoint in zip(short_names(list(by_folder)), by_folder.values(), strict=True):
        settings = {
            key: value
            for key, value in checkpoint.meta["config"].items()
            if key not in _NOT_THE_EXPERIMENT and not key.startswith("_")
        }
        experiment = json.dumps(settings, default=repr)
        groups.setdefault(experiment, []).append((name, read_metrics(checkpoint.run)))
    return {
        group[0][0] + (f" and {len(group) - 1} more" if group[1:] else ""): [m for _, m in group]
        for group in groups.values()
    }


def _trained_built_in(checkpoint: checkpoints.Checkpoint) -> bool:
    return checkpoint.meta["config"]["env"] == "survival"


def _maps(run: str, name: str, given: Config, ticks: int, seed: int) -> Iterator[tuple[str, Any]]:
    with Performance([run], given, seed) as performance:
        match, env = performance.match, performance.match.env
        assert is_survival(env)
        rules = env.rules
        reach = min(rules.radius, max(rules.melee_range, rules.ranged_range, rules.mage_range))
        survey = Survey(len(performance.names), env.snapshot()["tiles"], reach)
        for _ in range(WARM_UP):
            match.tick()
        # Every critic is asked about the same situations, so that the panels compare.
        living = np.random.default_rng(seed).permutation(np.flatnonzero(env.alive))
        obs = take(env.obs[0], living[:_PROBED_OBSERVATIONS])
        critics = [player for player in match.players if player.script is None and len(living)]
        changes = {player.name: neighbour_effect(player, obs) for player in critics}
        for _ in range(ticks):
            match.tick()
            survey.add(env.snapshot(), performance.population, match.inspect()[0])
    yield "exploration", figures.exploration_map(survey, name)
    yield "niches", figures.niche_maps(survey, performance.names, name)
    if np.isfinite(survey.mean_value).any():
        yield "value", figures.value_map(survey, name)
    if changes:
        yield "neighbour", figures.neighbour_maps(changes, name)
    if env.combat:
        yield "attacks", figures.attack_maps(survey, name)
