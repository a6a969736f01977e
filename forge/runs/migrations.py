"""Gives a checkpoint of an earlier release the settings that it lacks. Nothing is written."""

from typing import Any

from gymnasium import spaces

from forge.spaces import ActionLayout, Layout, rebuild

_EVAL_TICKS = 2000
"""What was saved where nobody gave `eval_ticks`."""


def migrate(meta: dict[str, Any]) -> None:
    """Update a checkpoint's meta in place."""
    if "populations" in meta:
        meta.setdefault("overrides_act", False)
        migrate_config(meta["config"], meta["populations"])


def migrate_config(config: dict[str, Any], populations: list[dict[str, Any]]) -> None:
    """Update a saved config in place."""
    if "_passed_on" in config:
        return
    config["_passed_on"] = []
    config.setdefault("env_steps", None)
    config.setdefault("eval_episodes", None)
    config.setdefault("eval_deterministic", False)
    config.setdefault("mask_key", not any(map(_sees_mask, populations)))
    if config["eval_ticks"] == _EVAL_TICKS:
        config["eval_ticks"] = None


def _sees_mask(spec: dict[str, Any]) -> bool:
    """Whether a key "mask" of the actions' size stayed among a policy's inputs."""
    seen, actions = rebuild(spec["observation_space"]), rebuild(spec["action_space"])
    if not (isinstance(seen, spaces.Dict) and "mask" in seen.spaces and len(seen) > 1):
        return False
    return sum(leaf.size for leaf in Layout(seen["mask"]).leaves) == ActionLayout(actions).logits
