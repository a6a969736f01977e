"""Turns what format 1 saved into today's form, in memory. No other file knows of that format.

Releases 0.1.0 and 0.2.0 both wrote it. Only the second saved `_policy`. Nothing is imported here,
since the run has not been vetted yet.
"""

import inspect
import json
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

import forge
from forge.config import FIELDS, Setting
from forge.config.preset import ALGORITHMS, GENERAL_POLICY
from forge.errors import UsageError
from forge.runs import own_files
from forge.spaces import ActionLayout, Layout, rebuild

Saved = dict[str, Any]

_HOMES = {
    r"forge\.search\.pool:Batch": "forge.search:Steps",
    r"forge\.(search|cluster|arena)\.\w+(:.*)": r"forge.\1\2",
    r"forge\.algorithms\.(?!base|off_policy)\w+(:.*)": r"forge.algorithms\1",
    r"forge\.models\.(general|survival|survival_encoder)(:.*)": r"forge.models\2",
    r"forge\.envs\.survival\.(world|rules)(:.*)": r"forge.envs.survival\2",
    r"forge\.envs\.(benchmarks|suites)(\.\w+:.*)": r"forge.games\2",
    r"forge\.models\.grid_games(:ForagingPolicy)": r"forge.games.lbf\1",
    r"forge\.models\.grid_games(:WarehousePolicy)": r"forge.games.rware\1",
    rf"forge\.(?!search)[\w.]+:({'|'.join(forge.__all__)})": r"forge:\1",
}
"""Format 1 named Forge's classes by the modules that defined them. The first match counts."""
_NEW_FIELDS = (
    *("use_preset", "encode_entities", "isolate", "strict", "mask_key", "max_items", "env_steps"),
    *("optimizer", "optimizer_kwargs", "eval_episodes", "eval_deterministic", "eval_curriculum"),
    *("on_device", "trust", "log", "sides", "partners", "policy", "activation"),
    *("shaping_steps", "stagger", "final_entropy_share"),
)
"""Some runs lack these, and some have a field of the user's own by that name."""
_LOST, _NOT_BEGUN = -1, -2
"""What stands in for the cohort of an episode, as in experience/cohorts.py."""
_REPLAY = "replay_size", "replay_ratio", "save_replay", "target_rate"
_Q = *_REPLAY, "epsilon", "explore_steps", "softness", "correct_traces"
_SETTINGS_OF = {
    **dict.fromkeys(["ppo", "ippo", "mappo"], ("clip",)),
    **dict.fromkeys(["iql", "dqn", "vdn", "qmix"], _Q),
    **dict.fromkeys(["sac", "masac"], (*_REPLAY, "target_entropy")),
    "mmd": ("clip", "magnet_weight", "magnet_rate"),
    "lives": ("clip", "batch_lives"),
    "es": ("es_pairs", "es_sigma"),
}
_WERE_FIELDS = "clip", "batch_lives", "es_pairs", "es_sigma"
_WORLD_DEFAULTS = {"agents": 128, "combat": False, "random_cap": False, "populations": None}
"""A world got these fields only where they had another value."""
_FIRST_READINGS = {"mask_method": False, "mask_key": False, "floats": [], "drops_fractions": True}
_EVAL_TICKS = 2000
"""Saved where nobody gave `eval_ticks`. Such a run evaluated by ticks, episodes or not."""
_SURVIVAL_POLICY = "forge.models:SurvivalPolicy"
_RENAMED = "own_{}"
_NO_ROW = -1


def upgrade_meta(meta: Saved, run: Path, older: Iterable[tuple[int, Saved]] = ()) -> None:
    """Update a checkpoint's meta in place.

    Format 1 kept no history, so the metas of the run's `older` checkpoints, by update, tell it.
    """
    config = meta["config"] = upgrade_config(meta["config"], meta)
    meta.setdefault("overrides_act", False)
    meta.setdefault("coalitions", [])
    meta.setdefault("folder", _first_folder(config, run))
    meta["digests"] = dict.fromkeys(config["_files"]) | meta.get("digests", {})
    meta["launches"] = []
    for update, earlier in older:
        upgrade_meta(earlier, run)
        meta["launches"].append(earlier["launches"][-1] | {"_until": update})
    recorded = dict(config)
    if config["_policy"] != _SURVIVAL_POLICY:  # that world is still evaluated by ticks
        recorded["eval_ticks"] = config["eval_ticks"] or _EVAL_TICKS
    meta["launches"].append(own_files.with_checksums(recorded, meta["digests"], {}))


def upgrade_config(old: Saved, meta: Saved) -> Saved:
    """A saved config in today's form, which it may have already. `meta` is a checkpoint's."""
    if "_given" in old:
        return old
    config = _with_public_names(old)
    is_first, is_survival = "_policy" not in config, config["env"] == "survival"
    first_policy = _SURVIVAL_POLICY if is_survival else GENERAL_POLICY
    config.setdefault("_policy", first_policy)
    config.setdefault("_overridden", {})
    settings = _algorithm_settings(config)
    _rename_own_fields(config, [*_NEW_FIELDS, *settings])
    for name in {*_WERE_FIELDS} - {*settings}:
        del config[name]

    is_flat = config.pop("architecture") == 1
    config["encode_entities"] = not is_flat
    config["_readings"] = _FIRST_READINGS if is_flat else None
    config.setdefault("mask_key", not (is_flat or any(map(_sees_mask, meta["populations"]))))
    # In 0.1.0 only the survival world by name had a preset, and a subclass of it had none.
    config["use_preset"] = is_survival or not config.pop("_plain_world", is_first)
    if config["eval_ticks"] == _EVAL_TICKS:
        config["eval_ticks"] = None
    is_by_team = config.get("team_reward") or _mixed_by_team(config, settings)
    if is_by_team and len(meta["populations"]) > 1:
        config["sides"] = "teams"  # each had rewards, a mixer or a critic of its own
    for name in _NEW_FIELDS:
        config.setdefault(name, FIELDS[name].default)

    unchanged = {name for name, value in _WORLD_DEFAULTS.items() if config[name] == value}
    is_subclass = config["_policy"] == _SURVIVAL_POLICY or config.get("_misfit")
    if is_subclass and "agents" in unchanged and len(meta["seats"]) > len(meta["populations"]):
        config["agents"] = len(meta["seats"])  # the default was saved, whatever the class chose
    for name in "trust", "_misfit", "_plain_world":
        config.pop(name, None)
    names = {name for name in config if not name.startswith("_")}
    return config | {"_given": sorted(names - unchanged)}


def refuse_outdated_class(cls: type, config: Saved) -> None:
    """Refuse to train on with a class that still has a field by a name that Forge has taken."""
    for name in [*_NEW_FIELDS, *(name for names in _SETTINGS_OF.values() for name in names)]:
        renamed = _RENAMED.format(name)
        is_in_body = not isinstance(inspect.getattr_static(cls, name, None), Setting | None)
        if renamed in config["_own_fields"] and is_in_body and not hasattr(cls, renamed):
            raise UsageError(
                f"{cls.__name__} has a field '{name}' of its own, and that is now a setting of "
                f"Forge's. Rename it to {renamed} in your code, and it gets the run's value."
            )


def upgrade_part(name: str, part: Any, meta: Saved, update: int) -> None:
    """Update a checkpoint's part in place. `meta` has been updated."""
    if name == "model":
        _add_heads(part)
    elif name == "trainer":
        _upgrade_trainer(part, meta["config"], update)
    elif name == "realms":
        for realm in part:
            _upgrade_realm(realm)


def upgrade_metrics(line: Saved, config: Saved) -> None:
    """Update a line of metrics.jsonl in place, where the run's `config` tells what it lacks."""
    if "env_steps" not in line and config["algorithm"] != "lives":
        line["env_steps"] = line["update"] * config["envs"] * config["horizon"]


def upgrade_sweep(record: Saved, journal: Path) -> None:
    """Update what a sweep.json holds, in place. Only a search's `journal` named its metric."""
    if "minimized" not in record and "direction" in record and journal.is_file():
        metrics = re.findall(rb'\{"metric":("(?:[^"\\]|\\.)*")\}', journal.read_bytes())
        record["minimized"] = dict.fromkeys(
            map(json.loads, metrics), record["direction"] == "minimize"
        )


# The config


def _with_public_names(record: Any) -> Any:
    if isinstance(record, dict):
        return {key: _with_public_names(item) for key, item in record.items()}
    if isinstance(record, list):
        return [_with_public_names(item) for item in record]
    if isinstance(record, str):
        for old, new in _HOMES.items():
            if match := re.fullmatch(old, record):
                return match.expand(new)
    return record


def _algorithm_settings(config: Saved) -> Collection[str]:
    """The names that its algorithm has as settings today, or may have if it is the user's."""
    for name, path in ALGORITHMS.items():
        public = _with_public_names(path)
        if name in _SETTINGS_OF and config["algorithm"] in (name, public, {"$import": public}):
            return _SETTINGS_OF[name]
    # A subclass of one of Forge's saved all the settings of its base.
    saved = [{*names} for names in _SETTINGS_OF.values() if config.keys() >= {*names}]
    own = config["_own_fields"].keys()
    return {*_WERE_FIELDS}.union(*(names for names in saved if names - own - {*_WERE_FIELDS}))


def _mixed_by_team(config: Saved, settings: Collection[str]) -> bool:
    """Whether its algorithm may be one that now learns by sides."""
    has_replay = "replay_size" in settings and config["algorithm"] not in ("iql", "dqn")
    return has_replay and ("epsilon" in settings or config["critic"] != "local")


def _rename_own_fields(config: Saved, taken: list[str]) -> None:
    for name in config["_own_fields"].keys() & taken:
        renamed = _RENAMED.format(name)
        for table in config, config["_own_fields"], config["_overridden"]:
            if name in table:
                table[renamed] = table.pop(name)
        config["_from_class"] = [renamed if one == name else one for one in config["_from_class"]]


def _sees_mask(spec: Saved) -> bool:
    """Whether a key "mask" of the actions' size stayed among a policy's inputs."""
    seen, actions = rebuild(spec["observation_space"]), rebuild(spec["action_space"])
    if not (isinstance(seen, spaces.Dict) and "mask" in seen.spaces and len(seen) > 1):
        return False
    return sum(leaf.size for leaf in Layout(seen["mask"]).leaves) == ActionLayout(actions).logits


def _first_folder(config: Saved, run: Path) -> str:
    """Where a run of 0.1.0 lay. A source with a relative name tells where it was launched from."""
    for source, file in config["_files"].items():
        named = Path(source if source.endswith(".py") else source.replace(".", "/"))
        depth = len(named.parts) + (Path(file).name == "__init__.py" != named.name)
        is_relative = not (named.is_absolute() or {"..", "~"} & set(named.parts))
        if is_relative and depth <= len(Path(file).parents):
            folder = os.path.expanduser(config["run_dir"] or f"runs/{run.name}")
            return str(Path(file).parents[depth - 1] / folder)
    return str(run)


# The parts, to which 0.2.0 added keys


def _add_heads(models: Iterable[Saved | None]) -> None:
    for model in filter(None, models):
        model.setdefault("heads", {})


def _upgrade_trainer(trainer: Saved, config: Saved, update: int) -> None:
    trainer.setdefault("algorithm", {})
    trainer.setdefault("env_steps", update * config["horizon"] * config["envs"])
    trainer.setdefault("warm_up", {"updates": update, "deaths": 0, "over": True})
    # Episodes were counted as they ended, which favours the short ones.
    trainer["window"] = [one for one in trainer["window"] if "survivor_steps" not in one]
    trainer |= {"ledger": None, "episode_keys": [], "sides": None}
    trainer["pantheon"].setdefault("algorithm", {})
    if league := trainer["pantheon"]["selection"]["league"]:
        _add_heads(model for *_, model in league["seats"])


def _upgrade_realm(realm: Saved) -> None:
    god = realm["god"]
    god.setdefault("algorithm", {})
    began: int | np.ndarray = _LOST
    if (episodes := god.pop("episodes", None)) is not None:
        # The episodes under way are left out of the figures. One that has had no tick counts.
        began = np.where(episodes[0] > 0, _LOST, _NOT_BEGUN)
    realm["cohorts"] = {"began": began, "counts": [True, 0, 0], "told": {}}
    god |= dict.fromkeys(["episode_ticks", "episode_earned", "last_end", "scored_ends"], 0)
    god.setdefault("before_cut", 0)
    god.setdefault("fallen", False)
    god.setdefault("sharing", {"pays_fallen": False, "pays_alike": True, "acts_apart": False})
    for sword in filter(None, [*god["swords"], realm.get("learner")]):
        sword.setdefault("algorithm", {})
        sword.setdefault("fallen", [])
        for _, recorder in sword.get("recorders", []):
            columns = recorder["rollout"][1]
            for column in "place", "tick":
                columns.setdefault(column, np.full(len(columns["reward"]), _NO_ROW, np.int32))
    for world in realm["worlds"]:
        if "structure" in world and world["structure"].tobytes().startswith(b'["list"'):
            tree = _from_pairs(json.loads(world.pop("structure").tobytes()), world)
            _signature, _snapshot, seating, _arrays = tree
            seating["$items"].append(["memo", {}])
            world["tree"] = np.frombuffer(json.dumps(tree).encode(), np.uint8)


def _from_pairs(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A Python game's state was [kind, content] but for plain values, and scalars had an axis."""
    match node:
        case ["list" | "tuple" as kind, items]:
            items = [_from_pairs(item, arrays) for item in items]
            return items if kind == "list" else {"$tuple": items}
        case ["dict", pairs]:
            return {"$items": [[_from_pairs(side, arrays) for side in pair] for pair in pairs]}
        case ["array" | "scalar" as kind, [name, shape]]:
            arrays[name] = arrays[name].reshape(shape)
            return {"$array": name} if kind == "array" else {"$scalar": {"$array": name}}
        case [kind, content]:
            return {f"${kind}": _from_pairs(content, arrays)}
    return node
