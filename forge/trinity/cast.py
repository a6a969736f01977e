"""Makes players: new ones from a config, and saved ones from a checkpoint."""

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from forge.config import Config
from forge.envs.base import Env
from forge.errors import UsageError
from forge.importing import import_object
from forge.models.policy import CRITIC_KEY, Spec
from forge.runs import checkpoints
from forge.saved_config import need, restore_config
from forge.trinity.players import Player, scripted
from forge.trinity.populations import divide, options_of, refuse_unknown_populations
from forge.trinity.seeds import mix
from forge.trinity.senses import Senses
from forge.trinity.trinity import trinity_of

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Cast:
    """A run's players, and the seats that `populations.seating` spreads over slots."""

    config: Config
    players: list[Player]
    seats: np.ndarray

    @classmethod
    def new(cls, config: Config, env: Env) -> "Cast":
        """The players that a config asks for, in an environment that has been reset."""
        names, seats = divide(config, env)
        refuse_unknown_populations(config, names)
        critic = Senses(env, config.critic, False).now()[env.groups[0]].get(CRITIC_KEY)
        critic_size = 0 if critic is None else critic.shape[1]
        indices = len(env.agents) if config.agent_index else 0
        players = []
        for index, name in enumerate(names):
            team = env.teams[env.team[np.argmax(seats == index) % len(env.agents)]]
            spec = Spec(team.observation_space, team.action_space, name, critic_size, indices)
            players.append(_make_player(config, spec, index))
        return cls(config, players, seats)

    @classmethod
    def open(
        cls, run: str | os.PathLike[str], config: Config | type[Config] | None = None
    ) -> "Cast":
        """The players of a RUN. `config` overrides the saved one."""
        checkpoint = checkpoints.find(run, ["model"])
        given = config() if isinstance(config, type) else config
        saved = checkpoint.meta["config"]
        restored = restore_config(saved, given)
        lost = [key for key in saved["env_kwargs"] if key not in restored.env_kwargs]
        if lost and restored.env == saved["env"] and "$items" not in lost:
            log.info(f"env_kwargs replaces the run's, which also set {', '.join(lost)}.")
        players = [
            _make_player(restored, Spec._from_json(spec), index)
            for index, spec in enumerate(checkpoint.meta["populations"])
        ]
        cast = cls(restored, players, np.array(checkpoint.meta["seats"]))
        return cast.with_models(checkpoint.read("model"))

    def with_models(self, models: Sequence[dict[str, Any] | None]) -> "Cast":
        """The same players with saved models."""
        players = [
            dataclasses.replace(player, saved=saved)
            for player, saved in zip(self.players, models, strict=False)
        ]
        return Cast(self.config, players, self.seats)

    def describe(self) -> dict[str, Any]:
        """What `open` needs in a checkpoint's meta, besides the config."""
        specs = [player.spec._to_json() for player in self.players]
        return {"populations": specs, "seats": self.seats.tolist()}

    def take_initial_weights(self) -> None:
        """Follow `init_from`: the population of the same name, or else each in turn."""
        find = functools.cache(lambda run: checkpoints.find(run, ["model"]))
        for index, player in enumerate(self.players):
            run = options_of(self.config, player.name, index).get(
                "init_from", self.config.init_from
            )
            if run is None or player.script is not None:
                continue
            if find(run).meta["config"]["filter_observations"] != player.filtered:
                raise UsageError(f"init_from: set filter_observations as it is in {run}.")
            specs = map(Spec._from_json, find(run).meta["populations"])
            fitting = {
                spec.population: saved
                for spec, saved in zip(specs, find(run).read("model"), strict=True)
                if saved is not None
                and (spec.observations, spec.actions)
                == (player.spec.observations, player.spec.actions)
            }
            if not fitting:
                raise UsageError(
                    f"init_from: no population of {run} has the spaces of '{player.name}'. "
                    "Use the same env, env_kwargs and combat."
                )
            player.saved = fitting.get(player.name) or list(fitting.values())[index % len(fitting)]


def _make_player(config: Config, spec: Spec, index: int) -> Player:
    options = options_of(config, spec.population, index)
    if options.get("script") is not None:
        return scripted(spec.population, spec, options["script"])
    return Player(
        spec.population,
        spec,
        build=functools.partial(_build, config, options.get("policy")),
        learns=not options.get("frozen", False),
        filtered=config.filter_observations,
        seed=mix(config.seed, index),
    )


def _build(config: Config, policy: Any, spec: Spec) -> nn.Module:
    if policy is None:
        return trinity_of(config).build_policy(config, spec)
    return (import_object(policy) if isinstance(policy, str) else need(policy))(spec)
