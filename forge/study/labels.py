"""Names runs by the settings in which they differ. Runs of one label are seeds of one method."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from forge.config.fields import BUDGETS, LATER_SETTINGS

NOT_THE_EXPERIMENT = {
    *("seed", "run_dir", "resume", "ray", "realms", "threads", "timeout", "max_restarts"),
    *("checkpoint_seconds", "keep_checkpoints", "render", "log", *BUDGETS),
}
_FITTED = ("envs", "horizon")
"""Their defaults shrink with the size of the batch, which these settings decide:"""
_SIZING = ("envs", "realms", "agents", "slots", "env_kwargs")


def labels(configs: Sequence[Mapping[str, Any]], axes: Collection[str] = ()) -> list[str]:
    """A label for each saved config. `axes` are a sweep's, and count whatever they are.

    A world and an algorithm bring their own defaults. So a setting is named only where it differs
    between runs of one algorithm in one world, and a label means the same in every world.
    """
    left_out = (NOT_THE_EXPERIMENT - set(axes)) | {"seed"}
    runs = [_texts(config, left_out) for config in configs]
    peers: dict[tuple[str, str], list[dict[str, str]]] = {}
    for run in runs:
        peers.setdefault((run["env"], run["algorithm"]), []).append(run)
    named: dict[str, dict[str, None]] = {}
    for (_, algorithm), group in peers.items():
        names = dict.fromkeys(name for run in group for name in run)
        differing = [name for name in names if _differs(name, group, axes)]
        named.setdefault(algorithm, {}).update(dict.fromkeys(differing))

    def label(run: dict[str, str]) -> str:
        names = named[run["algorithm"]]
        parts = [f"{name}={run[name]}" for name in names if name in run]
        shows_algorithm = len(named) > 1 or not parts
        return ", ".join([run["algorithm"]] * shows_algorithm + parts)

    return [label(run) for run in runs]


def in_words(value: Any) -> str:
    """A saved setting as one would type it."""
    if isinstance(value, dict):
        value = value.get("$import", value.get("$unsaved", value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _differs(name: str, runs: Sequence[Mapping[str, str]], axes: Collection[str]) -> bool:
    """A default that only follows an axis does not count, as it is another in each world."""
    causes = [axis for axis in axes if axis.partition(".")[0] in _SIZING]
    causes = causes if name in _FITTED and name not in axes else []
    values: dict[tuple[str | None, ...], set[str | None]] = {}
    for run in runs:
        values.setdefault(tuple(map(run.get, causes)), set()).add(run.get(name))
    return any(len(found) > 1 for found in values.values())


def _texts(config: Mapping[str, Any], left_out: Collection[str]) -> dict[str, str]:
    """The settings in words. A dict's entries are apart, as in `env_kwargs.size`."""
    absent = {name: one.default for name, one in LATER_SETTINGS.items() if name not in config}
    texts: dict[str, str] = {}
    for name, value in {**config, **absent}.items():
        if name in left_out or name.startswith("_"):
            continue
        if isinstance(value, dict) and not any(key.startswith("$") for key in value):
            texts |= {f"{name}.{key}": in_words(item) for key, item in value.items()}
        else:
            texts[name] = in_words(value)
    return texts
