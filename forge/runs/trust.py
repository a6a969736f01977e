"""Reads a run's config, if the code that it names may be imported. See docs/guides/runs.md.

A run from elsewhere is told apart by its signature and by where its code lies. Anybody can
recompute a checksum, and a signature alone would question every copied project.
"""

import re
from collections.abc import Iterator
from typing import Any

from forge.config import Config, given_values
from forge.config.fields import CODE_FIELDS
from forge.config.saved import overriding, restore_config, saved_policy
from forge.errors import UsageError
from forge.runs import own_files
from forge.runs.checkpoints import Checkpoint
from forge.runs.vetting import Name, Vetting

_BY_TEXT = {"_class", "_policy", "per_population", *CODE_FIELDS}
"""The keys whose text is an import path, unless it is a bare name."""
_NO_CODE = ("$import", "$unsaved", "init_from")
"""`_imports` finds the first, and nothing imports the others."""
_LOOKS_LIKE_CODE = re.compile(r".*\.py(:.*)?|[\w.]+:.*", re.DOTALL)
_MOST_SHOWN = 10


def config_of(checkpoint: Checkpoint, given: Config) -> Config:
    """The run's config under the fields that `given` set. `given` also says whether to `trust`."""
    saved = checkpoint.meta["config"]
    unused = overriding(saved, given).keys() - {"env_kwargs"}
    if type(given) is not Config:
        unused.add("_class")
    saved = _checked(checkpoint, saved.keys() - unused, given)
    config = restore_config(saved, given)
    own_files.announce(checkpoint.meta | {"config": saved})
    return config


def policy_of(checkpoint: Checkpoint, config: Config) -> Any:
    """The run's default policy, which is all the code that a run with its weights takes from it."""
    return saved_policy(_checked(checkpoint, {"_policy"}, config), config)


def trusting(config: Config | type[Config] | None, trust: bool) -> Config:
    """An instance of the config, with the `trust` that a function was given."""
    given = config() if isinstance(config, type) else config or Config()
    return given.replace(trust=trust) if trust is not False else given


def is_trusting(given: Config) -> bool:
    """Whether `trust` was given. No preset or default can say so."""
    return given_values(given).get("trust") is True


def _checked(checkpoint: Checkpoint, keys: set[str], given: Config) -> dict[str, Any]:
    """The saved config, if the code that these keys name may run. It keeps safe `_files` only."""
    saved = checkpoint.meta["config"]
    if checkpoint.is_own or is_trusting(given):
        return saved
    vetting = Vetting(checkpoint.run, saved["_files"], checkpoint.meta["digests"])
    names = [name for key in saved if key in keys for name in _names_under(key, saved[key])]
    # Twice, since importing the user's files may make other names importable.
    refused = list(dict.fromkeys(name for name in names * 2 if not vetting.allows(name)))
    # Some libraries, and Forge's VMAS, import what some of their keywords name.
    if "env_kwargs" in keys and not vetting.has_own_env:
        texts = filter(_LOOKS_LIKE_CODE.fullmatch, _texts(saved["env_kwargs"]))
        refused += [Name("env_kwargs", text) for text in texts]
    if refused:
        lines = [f"\n  {name.key[:40]!r}: {name.path[:200]!r}" for name in refused[:_MOST_SHOWN]]
        more = f"\n  and {len(refused) - _MOST_SHOWN} more" * (len(refused) > _MOST_SHOWN)
        raise UsageError(
            f"The run {checkpoint.run} does not carry your signature, and names code that is not "
            f"known to be yours:{''.join(lines)}{more}\n"
            "That code would run with your rights. If you trust it, give --trust, or trust=True."
        )
    return saved | {"_files": vetting.own_files}


def _names_under(key: str, record: Any) -> Iterator[Name]:
    """Whatever may be imported for one key of a saved config."""
    yield from _imports(key, record)
    texts: Any = ()
    if key in _BY_TEXT:
        texts = _texts(record)
    elif key == "log":
        texts = (part.strip() for text in _texts(record) for part in text.split(","))
    yield from (Name(key, text) for text in texts if re.search("[:.]", text))


def _imports(key: str, record: Any) -> Iterator[Name]:
    if isinstance(record, dict):
        if "$import" in record:
            yield Name(key, str(record["$import"]))
        if "$instance" in record:
            maker = record["$instance"]
            is_plain = isinstance(maker, dict) and maker.keys() == {"$import"}
            yield Name(key, str(maker["$import"] if is_plain else maker), is_built=True)
            record = record | {"$instance": None}
        record = list(record.values())
    if isinstance(record, list | tuple):
        for item in record:
            yield from _imports(key, item)


def _texts(record: Any) -> Iterator[str]:
    """The values in a record that are text, other than those under `_NO_CODE`."""
    if isinstance(record, dict):
        record = [one for key, one in record.items() if not (key in _NO_CODE and type(one) is str)]
    if isinstance(record, list | tuple):
        for item in record:
            yield from _texts(item)
    elif isinstance(record, str):
        yield record
