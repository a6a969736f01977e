"""Decides whether a run stays on its device, and says what keeps it on the host."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from forge.algorithms.base import Algorithm
from forge.algorithms.ppo import PPO
from forge.config.fields import Config, later_value
from forge.config.topology import learns_apart
from forge.envs.base import Env
from forge.errors import UsageError
from forge.models.model import Model
from forge.populations.players import Player
from forge.trinity.god import God
from forge.trinity.pantheon import Pantheon
from forge.trinity.role import overrides
from forge.trinity.sword import Sword

_HOST_HOOKS: dict[type, tuple[str, ...]] = {
    God: ("assign",),
    Sword: ("act", "gradients"),
    Algorithm: (
        "choose",
        "rewards",
        "keep",
        "estimate_advantages",
        "has_played",
        "heads",
        "after_step",
    ),
}

log = logging.getLogger(__name__)


def stays_on_device(
    config: Config,
    asked_device: str,
    probe: Env | None,
    players: Sequence[Player],
    classes: tuple[Any, ...],
    models: Sequence[Model],
) -> bool:
    """`classes` are the God's, the Sword's and the algorithm's.

    `probe` is None for an environment that takes no keyword `worlds`.
    """
    wanted = later_value(config, "on_device")
    has_tensors = probe is not None and type(probe).on_device is not Env.on_device
    if wanted is False or not (wanted or (has_tensors and asked_device.startswith("cuda"))):
        return False
    reasons = [*_settings_for_host(config, players), *_overrides_for_host(classes)]
    reasons += sorted({f"{type(one.policy).__name__}.by_team" for one in models if one.by_team})
    if probe is None or (tensors := probe.on_device("cpu")) is None:
        reasons = [
            "an environment that is not a compiled world or made of tensors, "
            "takes no keyword `worlds`, or overrides step or global_state"
        ]
    elif config.device != "cpu" and tensors.why_not_on_cuda:
        reasons.append(tensors.why_not_on_cuda)
    if reasons and wanted:
        raise UsageError(f"on_device does not work with {', '.join(reasons)}.")
    if reasons:
        log.warning(f"Every tick crosses to the host, which is slower, for {', '.join(reasons)}.")
    return not reasons


def is_plain_loss(sword: type[Sword], algorithm: type[Algorithm]) -> bool:
    """A user's loss may read numbers on the host, whose changes a CUDA graph would not see."""
    if overrides(sword, Sword.loss) or algorithm.loss is not PPO.loss:
        log.info("This loss runs on the device, but not as a CUDA graph, and so more slowly.")
        return False
    return True


def steps_on_device(config: Config, pantheon: Pantheon) -> bool:
    """Whether the one realm shares the driver's process, and the optimiser its device."""
    if overrides(type(pantheon), Pantheon.step):
        log.info("Your Pantheon.step gets each gradient on the host, which is slower.")
        return False
    if later_value(config, "optimizer") is not None:
        log.info("Your optimizer gets each gradient on the host, which is slower.")
        return False
    return config.realms == 1 and config.ray != "remote"


def _settings_for_host(config: Config, players: Sequence[Player]) -> Iterator[str]:
    conditions = {
        "a topology other than native": learns_apart(config) or config.topology != "native",
        "the league or perturbed copies": any(player.extra for player in players),
        "a scripted population": any(one.script and not one.extra for one in players),
        "critic=joint": config.critic == "joint",
        "max_life": config.max_life is not None,
        "render": config.render,
    }
    return (name for name, holds in conditions.items() if holds)


def _overrides_for_host(classes: tuple[Any, ...]) -> Iterator[str]:
    for cls, (base, hooks) in zip(classes, _HOST_HOOKS.items(), strict=True):
        for hook in hooks:
            if getattr(cls, hook) not in (getattr(base, hook), getattr(PPO, hook, None)):
                yield f"{cls.__name__}.{hook}"
    for flag in "by_team", "whole_lives":
        if getattr(classes[-1], flag) is not False:
            yield f"{classes[-1].__name__}.{flag}"
