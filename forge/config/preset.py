"""What a world brings with it, and the names under which Forge's own parts are found."""

import functools
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forge.config.game_names import game_module
from forge.config.importing import import_object

GENERAL_POLICY = "forge.models:GeneralPolicy"


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The default policy and tuned settings that a `forge.Env` brings, as its `preset`.

    A subclass inherits it. It holds however the environment is named, though behind a function it
    comes too late for `strict`, `isolate`, `mask_key` and `max_items`. A saved run keeps the policy
    and the settings that it was trained with.

    Each callable may also be given by its import path, and is then imported when it is needed.
    """

    policy: Any = GENERAL_POLICY
    """(spec, hidden, recurrent) -> the default policy."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Tuned defaults of config fields, `score` among them. The planner's start with "plan."."""
    by_algorithm: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The same for one algorithm. Only these go before that algorithm's own defaults."""
    by_budget: Mapping[str, float] = field(default_factory=dict)
    """By a setting in agent-steps, such as `anneal_steps`, its share of a budget in steps."""
    on_card: Mapping[str, Any] = field(default_factory=dict)
    """What replaces `settings` in a new run whose worlds are on a GPU."""
    keywords: tuple[str, ...] = ()
    """The config fields that its constructor takes. With `populations` it makes a team for each,
    and takes `team_sizes` too. A constructor with `**` gets `worlds` and all of these, so one that
    sets them itself must name its parameters."""
    replaces: Mapping[str, str] = field(default_factory=dict)
    """By key of `env_kwargs`, the key of a saved run that is dropped when this one is given."""
    baselines: Mapping[str, Any] = field(default_factory=dict)
    """Scripts by name, for the league."""
    pictures: Any = None
    """env -> {tag: uint8 [height, width, 3]}, for TensorBoard."""
    measures: Any = None
    """(env, chances) -> exact figures for an evaluation's result. `chances(agent, obs, mask)` gives
    the probabilities [N, logits] of an agent's policy, or None if it is a script, is recurrent
    or acts through a Sword of the user's."""
    misfit: Any = None
    """(env, config) -> why `policy` and `settings` do not suit this subclass, or None."""
    place_columns: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """By observation key, the columns whose bounds follow from the size of the map. A trained
    policy also fits a world that differs in these only."""
    world_bytes: Any = None
    """config -> an estimate of one world's memory, before it is made."""
    bfloat16: bool = False
    """Whether its policy is faster in bfloat16, on a CPU or a card that has it."""


class Named(NamedTuple):
    """Where a world with a name is defined."""

    world: str
    """The import path of its class, or a game's module."""
    name: str | None = None
    """What follows a game's prefix."""

    def load(self) -> functools.partial:
        """Its class, with the keywords that the name says. This may load numba and torch."""
        if self.name is None:
            return functools.partial(import_object(self.world))
        return importlib.import_module(self.world).read_name(self.name)


_SURVIVAL = Named("forge.envs.survival.world:Survival")
_SURVIVAL_PRESET = "forge.envs.survival.preset:PRESET"
"""Apart from its world, so that --help need not wait for numba."""
PACKAGED: dict[str, dict[str, Any]] = {
    # Its steps cost less than a tick of the trainer, so many worlds must share each tick.
    "lbforaging.foraging.environment": {"envs": 128, "horizon": 25, "epochs": 2, "lr": 3e-3},
    # With the general discount and horizon, its return falls for a long while before it rises.
    "mpe2.simple_spread.simple_spread": {
        "horizon": 50,
        "gamma": 0.9,
        "gae_lambda": 0.8,
        "lr": 3e-3,
        "sides": "all",
    },
    # Its agents have unlike names, and are partners.
    "mpe2.simple_speaker_listener.simple_speaker_listener": {"sides": "all"},
    "mpe2.simple_reference.simple_reference": {"sides": "all"},
}
"""Tuned settings for games of other packages, by the module of their class."""
ALGORITHMS = {
    "ppo": "forge.algorithms.ppo:PPO",
    "ippo": "forge.algorithms.ppo:PPO",
    "mappo": "forge.algorithms.mappo:MAPPO",
    "happo": "forge.algorithms.happo:HAPPO",
    "mat": "forge.algorithms.mat:MAT",
    "mmd": "forge.algorithms.mmd:MMD",
    "iql": "forge.algorithms.iql:IQL",
    "dqn": "forge.algorithms.iql:IQL",
    "vdn": "forge.algorithms.vdn:VDN",
    "qmix": "forge.algorithms.qmix:QMIX",
    "pqn": "forge.algorithms.pqn:PQN",
    "maddpg": "forge.algorithms.maddpg:MADDPG",
    "sac": "forge.algorithms.sac:SAC",
    "masac": "forge.algorithms.sac:MASAC",
    "lives": "forge.algorithms.lives:Lives",
    "es": "forge.algorithms.es:ES",
}


def named_world(env: Any) -> Named | None:
    """The survival world or the game that `env` names. This does not import it."""
    if not isinstance(env, str):
        return None
    if module := game_module(env):
        return Named(module, env.partition(":")[2].strip())
    return _SURVIVAL if env == "survival" else None


def preset_on(env: Any) -> Preset:
    """The preset of a world's name, class, partial or instance. Anything else has the plain one."""
    if named := named_world(env):
        if named == _SURVIVAL:
            return import_object(_SURVIVAL_PRESET)
        env = named.load()
    candidates = (getattr(one, "preset", None) for one in (env, getattr(env, "func", None)))
    return next((one for one in candidates if isinstance(one, Preset)), Preset())
