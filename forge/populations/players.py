"""Players: the networks and scripts that a life can be given to."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from forge.config import found
from forge.config.preset import preset_on
from forge.envs.base import Env
from forge.envs.sampling import random_actions
from forge.errors import UsageError
from forge.models.general import GeneralPolicy
from forge.models.model import Model
from forge.models.policy import Spec
from forge.spaces import ActionLayout, Leaf, Table

_SCRIPTS = preset_on("survival").baselines
BASELINES = ("random", *_SCRIPTS)
"""The scripts that can be named in a RUN's place."""

Script = Callable[[Table, np.ndarray, np.random.Generator], Table | np.ndarray]
"""Observations [N, ...], masks [N, logits] and a generator -> actions in the space's values."""


@dataclass
class Player:
    """The recipe for one policy. It has `build` and `algorithm`, or `script`."""

    name: str
    spec: Spec
    build: Callable[[Spec], nn.Module] | None = None
    algorithm: Any = None
    """The `Algorithm` that adds its heads and chooses its actions."""
    script: Script | None = None
    learns: bool = False
    filtered: bool = False
    encode_entities: bool = False
    seed: int = 0
    saved: dict[str, Any] | None = None
    """A `Model.export` to start from."""
    extra: bool = False
    """Plays in training only, and is no population."""
    source: int | None = None
    """The population that an extra player is a copy of."""
    own_act: Any = None
    """An `OwnAct`, if the Sword of the run that it comes from overrides `act`."""
    plays: frozenset[str] = frozenset()
    """The names of the agents or teams that it plays. PBT copies between equal ones only."""
    zero_value: bool = False
    """Whether a default policy's values start at 0."""

    def make_model(self, device: str = "cpu", precision: str = "float32") -> Model:
        """A new model from `seed` or `saved`. The process's random stream is left as it was."""
        assert self.build is not None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            policy = self.build(self.spec)
            if self.zero_value and isinstance(policy, GeneralPolicy):
                policy.zero_value()
            heads = self.algorithm.heads(self.spec, policy)
            specs = self.spec.coalition or (self.spec,)
            is_first = specs[0].population == self.spec.population
            shared = self.algorithm.side_heads(specs) if is_first else {}
            # A subclass may put its own mixer among the `heads`, in place of its base's.
            heads = heads | {name: one for name, one in shared.items() if name not in heads}
            arguments = self.filtered, device, precision, heads, self.encode_entities
            model = Model(policy, self.spec, *arguments)
            model.has_side_heads = bool(shared)
        if self.saved is not None:
            model.restore(self.saved)
        return model

    def run_script(self, obs: Table, mask: np.ndarray, generator: np.random.Generator) -> Table:
        assert self.script is not None
        answer, layout = self.script(obs, mask, generator), self.spec.actions
        actions = answer if isinstance(answer, dict) else {layout.root: answer}
        for leaf in layout.leaves:
            wanted = (len(mask), *leaf.shape)
            if leaf.key not in actions or np.shape(actions[leaf.key]) != wanted:
                raise UsageError(
                    f"The script of '{self.name}' must give '{leaf.key}' of shape {wanted}."
                )
        return actions

    def fits(self, env: Env, team: int) -> bool:
        """Whether it has the spaces of one of the environment's teams."""
        spaces = env.obs_layouts[team], env.action_layouts[team]
        return (self.spec.observations, self.spec.actions) == spaces


def scripted(name: str, spec: Spec, script: str | Script) -> Player:
    """A player from a baseline's name, an import path or a function."""
    if script == "random":
        script = functools.partial(_random, spec.actions)
    elif script in BASELINES:
        script = found(_SCRIPTS[script])
        # On no agents, so that it refuses another world before anything starts.
        nobody = spec.observations.allocate(0), np.ones((0, spec.actions.logits), bool)
        script(*nobody, np.random.default_rng(0))
    if not callable(function := found(script)):
        raise UsageError(f"The script of '{name}' must be {', '.join(BASELINES)} or a function.")
    return Player(name, spec, script=function)


def _random(layout: ActionLayout, obs: Table, mask: np.ndarray, rng: np.random.Generator) -> Table:
    return random_actions(layout, mask, rng)


def is_random(player: Player) -> bool:
    return getattr(player.script, "func", None) is _random


def sources_of(players: Sequence[Player]) -> np.ndarray:
    """The population that each player is a copy of, or else the player itself."""
    return np.array([i if one.source is None else one.source for i, one in enumerate(players)])


def groups_of(players: Sequence[Player], env: Env) -> np.ndarray:
    """The group whose spaces each player has."""
    groups = []
    for player in players:
        fitting = [group for group in env.groups if player.fits(env, group)]
        if not fitting:
            raise UsageError(
                f"Policy '{player.name}' does not fit here: {_difference(player, env)}. "
                "Use the env, env_kwargs and combat that it was trained with."
            )
        groups.append(fitting[0])
    return np.array(groups)


def _in_words(leaf: Leaf) -> str:
    return f"'{leaf.key}' of shape {leaf.shape} from {leaf.low.min()} to {leaf.high.max()}"


def _difference(player: Player, env: Env) -> str:
    """The first leaf in which a player's spaces differ from those of the first team."""
    ours = player.spec.observations.leaves + player.spec.actions.leaves
    theirs = env.obs_layouts[0].leaves + env.action_layouts[0].leaves
    for one, other in zip(map(_in_words, ours), map(_in_words, theirs), strict=False):
        if one != other:
            return f"it was made for {one}, and team '{env.teams[0].name}' has {other}"
    return "its spaces have other bounds or parts"
