"""Decides whether a run stays on its device, and says what keeps it on the host."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from forge.algorithms.base import Algorithm
from forge.config import Config, derive, learns_apart, preset_of
from forge.device.steps import rule_for
from forge.envs.base import Env
from forge.errors import UsageError
from forge.experience.extra_inputs import critic_in
from forge.models.model import Model
from forge.populations.players import Player
from forge.trinity.god import God
from forge.trinity.pantheon import Pantheon
from forge.trinity.role import overrides
from forge.trinity.sword import Sword, has_capturable_loss

Classes = tuple[type[God], type[Sword], type[Algorithm]]
FEW_WORLDS = 1024
"""A card has a thread for each world, and stands mostly idle with fewer than these."""

log = logging.getLogger(__name__)


def with_card_settings(config: Config, probe: Env | None, classes: Classes) -> Config:
    """An unresolved config, with its preset's `on_card` if the worlds will be on a card."""
    preset = preset_of(config)
    is_asked = config.device.startswith("cuda") and config.on_device is not False
    if not (is_asked and preset.on_card) or _needs_host(config, probe, classes):
        return config
    return derive(config, preset=replace(preset, settings={**preset.settings, **preset.on_card}))


def stays_on_device(
    config: Config,
    probe: Env | None,
    players: Sequence[Player],
    classes: Classes,
    models: Sequence[Model],
) -> bool:
    """Whether to train on the device. `probe` is None if the env takes no keyword `worlds`."""
    wanted = config.on_device
    has_tensors = probe is not None and overrides(type(probe), Env.on_device)
    if wanted is False or not (wanted or (has_tensors and config.device != "cpu")):
        return False
    reasons = _needs_host(config, probe, classes)
    reasons += ["a scripted population"] * any(one.script and not one.extra for one in players)
    reasons += sorted({f"{type(one.policy).__name__}.by_team" for one in models if one.by_team})
    if reasons and wanted:
        raise UsageError(f"on_device does not work with {', '.join(reasons)}.")
    if reasons:
        log.warning(f"Every tick crosses to the host, which is slower, for {', '.join(reasons)}.")
    elif config.device != "cpu" and config.envs < FEW_WORLDS:
        log.warning(
            f"{config.envs} worlds leave most of a card idle, and thousands take about as long. "
            "Raise envs, and the budget and anneal_steps with it."
        )
    return not reasons


def captures_loss(sword: type[Sword], algorithm: type[Algorithm]) -> bool:
    """Whether the loss may be a CUDA graph, which would miss changes to numbers on the host."""
    if not has_capturable_loss(sword, algorithm):
        log.info("This loss runs on the device, but not as a CUDA graph, and so more slowly.")
        return False
    return True


def steps_on_device(config: Config, pantheon: Pantheon) -> bool:
    """Whether the optimiser steps on the device. The one realm then shares its process."""
    if overrides(type(pantheon), Pantheon.step) or "step" in vars(pantheon):
        log.info("Your Pantheon.step gets each gradient on the host, which is slower.")
        return False
    if rule_for(pantheon.learners) is None:
        log.info("Your optimizer gets each gradient on the host, which is slower.")
        return False
    return config.realms == 1 and config.ray != "remote"


def _needs_host(config: Config, probe: Env | None, classes: Classes) -> list[str]:
    """The world, the settings and the user's hooks that the device has no place for."""
    if probe is None or (tensors := probe.on_device("cpu")) is None:
        return [
            "an environment that is not a compiled world or made of tensors, "
            "takes no keyword `worlds`, or overrides step or global_state"
        ]
    for name in "side_reward", "shaping_reward":
        if not hasattr(tensors, name):
            raise UsageError(
                f"{type(tensors).__name__} has no {name}. Set it to a tensor, or to None if the "
                "world never pays any."
            )
    god, sword, algorithm = classes
    settings = {
        "a topology other than native": learns_apart(config) or config.topology != "native",
        "the league or partners": config.league or config.partners,
        "critic=joint": critic_in(probe, config.critic) == "joint",
        "max_life": config.max_life is not None,
        "render": config.render,
    }
    reasons = [name for name, holds in settings.items() if holds]
    hooks = (god, God.assign), (sword, Sword.act), (sword, Sword.gradients)
    reasons += [f"{cls.__name__}.{hook.__name__}" for cls, hook in hooks if overrides(cls, hook)]
    reasons += algorithm.why_on_host()
    if config.device != "cpu" and (why := tensors.why_not_on_cuda()):
        reasons.append(why)
    return reasons
