"""Stops a sweep whose `--metric` no run will have, as soon as that is certain."""

import difflib
import numbers
from collections.abc import Sequence

from forge.config.preset import ALGORITHMS
from forge.errors import UsageError
from forge.study.results import no_such_metric
from forge.study.sweeping.planner import FAILED, FINISHED, Planner, Run, Settings

_USUAL = ("score", "return", "lifetime", "team_return", "episode_length", "entropy")


def refuse_misspelt(planner: Planner) -> None:
    """Before any run. The user's own roles may log any name, so with those it has to wait."""
    metric, configs = planner.metric, planner.tried
    if any(one.trinity is not None or one.algorithm not in ALGORITHMS for one in configs):
        return
    name = metric.removeprefix("eval/")
    near = difflib.get_close_matches(name.lower(), _USUAL, n=1, cutoff=0.8)
    if near and name not in _USUAL and "/" not in name:
        meant = metric.removesuffix(name) + near[0]
        raise UsageError(f"There is no metric '{metric}'. Did you mean '{meant}'?")
    if name != metric and not any(one.eval_every for one in configs):
        raise UsageError(f"No run would have the metric '{metric}'. Give --eval-every.")


def missing(planner: Planner, runs: Sequence[Run], at_end: bool = False) -> UsageError | None:
    """The error, once runs of every kind have ended without the metric.

    Another algorithm, world or switch may bring a metric of its own, and another number does not.
    """
    if any(run.has_metric or planner.metric in run.last_line for run in runs):
        return None
    finished = [run for run in runs if run.status == FINISHED]
    ended = [run.settings for run in runs if run.status in (FINISHED, FAILED)]
    if finished and (at_end or _kinds(planner.points) <= _kinds(ended)):
        known = {name: value for run in finished for name, value in run.last_line.items()}
        return no_such_metric(planner.metric, known)
    return None


def _kinds(points: Sequence[Settings]) -> set[tuple[str, str]]:
    def kind(value: object) -> str:
        is_amount = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return "a number" if is_amount else repr(value)

    return {(name, kind(value)) for settings in points for name, value in settings.items()}
