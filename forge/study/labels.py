"""Names runs by what they differ in. Runs of one label and environment are seeds of one method."""

from collections.abc import Callable, Collection, Mapping, Sequence

from forge.config.fields import BUDGETS, WORLD_FIELDS
from forge.runs.history import EVALUATION, Record
from forge.study.facts import Facts, facts

_FITTED = ("envs", "horizon")
"""Their defaults shrink with the size of the batch, which these settings decide:"""
_SIZING = ("envs", "realms", "agents", "slots", "env_kwargs")
_TASK = {*WORLD_FIELDS, *BUDGETS, *EVALUATION, "score", "max_life"}
"""They set what is measured, so they are compared between algorithms too."""


def labels(records: Sequence[Record], axes: Collection[str] = (), metric: str = "") -> list[str]:
    """The method of each run. `axes` are a sweep's, and count whatever they are.

    A world and an algorithm bring their own defaults. So a setting is named only where it differs
    between runs of one algorithm in one world, and a label means the same in every world.
    """
    runs = facts(records, axes, metric)
    named: dict[str, dict[str, None]] = {run.settings["algorithm"]: {} for run in runs}
    for world in _grouped(runs, lambda run: run.settings["env"]).values():
        task = [name for name in _differing(world, axes) if name.partition(".")[0] in _TASK]
        for algorithm, peers in _grouped(world, lambda run: run.settings["algorithm"]).items():
            named[algorithm] |= dict.fromkeys([*_differing(peers, axes), *task])
    edited = _edited_files(runs)

    def label(run: Facts) -> str:
        algorithm = run.settings["algorithm"]
        names = [name for name in named[algorithm] if name not in ("env", "algorithm")]
        parts = [f"{name}={run.settings[name]}" for name in names if name in run.settings]
        parts += _versions(run, [key for key in edited if key[0] != "env"])
        shows_algorithm = len(named) > 1 or not parts or "algorithm" in run.changed
        return ", ".join([algorithm] * shows_algorithm + parts)

    return [label(run) for run in runs]


def environments(records: Sequence[Record]) -> list[str]:
    """The environment of each run. Each version of a game's code is one of its own."""
    runs = facts(records)
    edited = {
        env: [key for key in _edited_files(world) if key[0] == "env"]
        for env, world in _grouped(runs, lambda run: run.settings["env"]).items()
    }
    envs = [run.settings["env"] for run in runs]
    return [
        " ".join([env, *(f"({version})" for version in _versions(run, edited[env]))])
        for env, run in zip(envs, runs, strict=True)
    ]


def _differing(runs: Sequence[Facts], axes: Collection[str]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    changed = {name for run in runs for name in run.changed}
    settings = [run.settings for run in runs]
    return [name for name in names if name in changed or _differs(name, settings, axes)]


def _differs(name: str, runs: Sequence[Mapping[str, str]], axes: Collection[str]) -> bool:
    """A default that only follows an axis does not count, as it is another in each world."""
    causes = [axis for axis in axes if axis.partition(".")[0] in _SIZING]
    causes = causes if name in _FITTED and name not in axes else []
    values: dict[tuple[str | None, ...], set[str | None]] = {}
    for run in runs:
        values.setdefault(tuple(map(run.get, causes)), set()).add(run.get(name))
    return any(len(found) > 1 for found in values.values())


def _edited_files(runs: Sequence[Facts]) -> list[tuple[str, str]]:
    """Those that have two versions under one value of their setting."""
    versions: dict[tuple[tuple[str, str], str | None], set[str]] = {}
    for run in runs:
        for key, checksum in run.files.items():
            found = versions.setdefault((key, run.settings.get(key[0])), set())
            found |= {checksum, ""} if key in run.changed else {checksum}
    return list(dict.fromkeys(key for (key, _), found in versions.items() if len(found) > 1))


def _versions(run: Facts, files: Sequence[tuple[str, str]]) -> list[str]:
    return list(dict.fromkeys(f"{key[1]} {run.files[key]}" for key in files if key in run.files))


def _grouped(runs: Sequence[Facts], by: Callable[[Facts], str]) -> dict[str, list[Facts]]:
    groups: dict[str, list[Facts]] = {}
    for run in runs:
        groups.setdefault(by(run), []).append(run)
    return groups
