"""A run's settings and code in words, such that equal words mean the same experiment."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from forge.config import BUDGETS, FIELDS, Affects, affecting
from forge.config.importing import path_by_file
from forge.runs.history import EVALUATION, Record, files_of

NOT_THE_EXPERIMENT = {"seed", *affecting(Affects.LAUNCH | Affects.UPKEEP | Affects.BUDGET)}
UNSET = "unset"


class Facts(NamedTuple):
    """A run's settings and code. A change on a resume reads `0.1 until update 5 then 0.01`."""

    settings: dict[str, str]
    """A dict's entries are apart, as in `env_kwargs.size`."""
    files: dict[tuple[str, str], str]
    """Checksums of the user's code, by the setting that names it and the file's name."""
    changed: set[str | tuple[str, str]]
    """The keys of both that were changed on a resume."""
    of_algorithm: set[str]
    """The settings that are no field of the config."""


def facts(records: Sequence[Record], axes: Collection[str] = (), metric: str = "") -> list[Facts]:
    """Each run's facts that can change the `metric`. A sweep's `axes` always count."""
    ignored = NOT_THE_EXPERIMENT | (set() if metric.startswith("eval/") else EVALUATION)
    ignored = ignored - {axis.partition(".")[0] for axis in axes} | {"seed"}
    histories = [[*record.get("_earlier", ()), record] for record in records]
    spellings = _spellings([phase for phases in histories for phase in phases])
    return [_over_time(phases, ignored, spellings) for phases in histories]


def in_words(value: Any) -> str:
    """A saved setting as one would type it. Text that would read as a number is in quotes."""
    if isinstance(value, dict):
        value = value.get("$import", value.get("$unsaved", value))
    if isinstance(value, str):
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            return value
    return json.dumps(value, ensure_ascii=False)


def _over_time(phases: Sequence[Record], ignored: set[str], spellings: dict[str, str]) -> Facts:
    """The facts of one run, from the records of its launches."""
    last = phases[-1]
    budget = {name: last[name] for name in BUDGETS}  # only the last one has ended the run
    configs = [last | phase | budget for phase in phases]
    names = [name for name in configs[-1] if name not in ignored and not name.startswith("_")]
    settings = [_settings(config, names, spellings) for config in configs]
    unset = dict.fromkeys((name for one in settings for name in one), UNSET)
    files = [
        {(name, file): text[:8] for name in names for file, text in files_of(config, name).items()}
        for config in configs
    ]
    changed: set[Any] = set()

    def merged(each: Sequence[dict[Any, str]]) -> dict[Any, str]:
        texts, before = dict(each[0]), dict(each[0])
        for phase, now in zip(phases, each[1:], strict=False):
            for key, text in now.items():
                texts.setdefault(key, text)
                if before.get(key, text) != text:
                    texts[key] += f" until update {phase['_until']} then {text}"
                    changed.add(key)
            before |= now
        return texts

    of_algorithm = {*names} - FIELDS.keys() - last["_own_fields"].keys()
    return Facts(merged([unset | one for one in settings]), merged(files), changed, of_algorithm)


def _settings(config: Record, names: Sequence[str], spellings: dict[str, str]) -> dict[str, str]:
    respelled = {source: spellings[source] for source in config["_files"]}
    texts: dict[str, str] = {}
    for name in names:
        value = _respelled(config[name], respelled)
        if isinstance(value, dict) and not any(key.startswith("$") for key in value):
            texts |= {f"{name}.{key}": in_words(item) for key, item in value.items()}
        elif name == "init_from" and isinstance(value, str):
            texts[name] = os.path.normpath(value)
        elif name == "mask_key" and value is None:  # it trained, so there was nothing to decide
            texts[name] = in_words(True)
        else:
            texts[name] = in_words(value).removesuffix(".0" if isinstance(value, float) else "")
    return texts


def _spellings(records: Sequence[Record]) -> dict[str, str]:
    """For `./games.py`, `games` and the like, the shortest way in which any run names that file."""
    same: dict[str, set[str]] = {}
    for source, file in {pair for one in records for pair in one["_files"].items()}:
        names = {source, os.path.normpath(source), file}
        names = names.union(*(same.get(name, ()) for name in names))
        same |= dict.fromkeys(names, names)
    return {name: min(sorted(names), key=len) for name, names in same.items()}


def _respelled(value: Any, spellings: dict[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _respelled(value[key], spellings) for key in sorted(value)}
    if isinstance(value, list):
        return [_respelled(item, spellings) for item in value]
    return path_by_file(value, spellings) if isinstance(value, str) and spellings else value
