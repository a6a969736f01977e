"""Makes players: new ones from a config, and saved ones from a checkpoint."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import nn

from forge.algorithms.base import Algorithm
from forge.algorithms.ppo import PPO
from forge.config import Config, algorithm_class, derive, found, preset_of
from forge.config.preset import ALGORITHMS
from forge.config.saved import encode, has_same_env
from forge.envs.base import Env
from forge.envs.game_files import FILES
from forge.errors import UsageError
from forge.experience.extra_inputs import ExtraInputs
from forge.models.policy import CRITIC_KEY, Spec, spec_from_json, spec_to_json
from forge.play.own_act import OwnAct
from forge.populations.coalitions import coalitions_of, in_coalitions, meetings, merged
from forge.populations.map_sizes import same_but_for_size
from forge.populations.mapping import divide, options_of, refuse_unknown_populations
from forge.populations.players import Player, scripted
from forge.runs import checkpoints, trust
from forge.seeds import mix
from forge.trinity.role import overrides
from forge.trinity.sword import Sword
from forge.trinity.trinity import given_policy, role_of, trinity_of

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Lineup:
    """A run's players, and the seats that `mapping.seating` spreads over slots."""

    config: Config
    players: list[Player]
    seats: np.ndarray
    needs_sword: bool = False
    """Whether a saved run is known to override `Sword.act`."""

    @classmethod
    def new(cls, config: Config, env: Env) -> "Lineup":
        """The players that a config asks for, in an environment that has been reset."""
        names, seats = divide(config, env)
        refuse_unknown_populations(config, names)
        critic = ExtraInputs(env, config.critic, False).now()[env.groups[0]].get(CRITIC_KEY)
        critic_size = 0 if critic is None else critic.shape[1]
        indices = len(env.agents) if config.agent_index else 0
        specs = []
        for index, name in enumerate(names):
            team = env.teams[env.team[np.argmax(seats == index) % len(env.agents)]]
            specs.append(
                Spec(team.observation_space, team.action_space, name, critic_size, indices)
            )
        players = _make_players(config, specs)
        algorithm = algorithm_class(config.algorithm)(config)
        if isinstance(algorithm, PPO) and not env.persistent:
            # The dead are credited with their mates' values. So an agent whose critic starts
            # lower than theirs would learn to die.
            for split in merged(meetings(players, seats, env, "side")):
                for index in split:
                    players[index].zero_value = True
        by = algorithm.learns_by
        coalitions = merged(meetings(players, seats, env, by)) if by else []
        return cls(config, in_coalitions(players, coalitions), seats)

    @classmethod
    def open(cls, run: str | os.PathLike[str], given: Config | None = None) -> "Lineup":
        """The players of a RUN. `given` overrides the saved config."""
        checkpoint = checkpoints.find(run, ["model"])
        restored = trust.config_of(checkpoint, given or Config())
        players = _make_players(restored, map(spec_from_json, checkpoint.meta["populations"]))
        players = in_coalitions(players, checkpoint.meta["coalitions"])
        lineup = cls(restored, players, np.array(checkpoint.meta["seats"]))
        lineup.needs_sword = checkpoint.meta["overrides_act"]
        return lineup.with_models(checkpoint.read("model"))

    def with_own_acts(self) -> "Lineup":
        """The same players, made to act through their run's Sword wherever they play."""
        try:
            sword = role_of(trinity_of(self.config), "sword")
        except UsageError:  # a script's, which is not available
            if self.needs_sword:
                raise
            return self
        if not overrides(sword, Sword.act):
            return self
        players = [
            dataclasses.replace(one, own_act=OwnAct(sword, self.config, self.players, index))
            for index, one in enumerate(self.players)
        ]
        return dataclasses.replace(self, players=players)

    def with_models(self, models: Sequence[dict[str, Any] | None]) -> "Lineup":
        """The same players with saved models."""
        players = [
            dataclasses.replace(player, saved=saved)
            for player, saved in zip(self.players, models, strict=False)
        ]
        return dataclasses.replace(self, players=players)

    def describe(self) -> dict[str, Any]:
        """What `open` needs in a checkpoint's meta, besides the config."""
        specs = [spec_to_json(player.spec) for player in self.players]
        has_own_act = overrides(role_of(trinity_of(self.config), "sword"), Sword.act)
        return {
            "populations": specs,
            "seats": self.seats.tolist(),
            "coalitions": [list(one) for one in coalitions_of(self.players) if len(one) > 1],
            "overrides_act": has_own_act,
        }

    def take_initial_weights(self) -> None:
        """Follow `init_from`: the population of the same name, or else each in turn."""
        find = functools.cache(lambda run: checkpoints.find(run, ["model"]))
        for index, player in enumerate(self.players):
            options = options_of(self.config, player.name, index)
            run = options.get("init_from", self.config.init_from)
            if run is not None and player.script is None:
                player.saved = self._initial_model(index, run, find(run))

    def _initial_model(self, index: int, run: str, source: checkpoints.Checkpoint) -> Any:
        """The saved model that a player starts from, without the heads of another algorithm."""
        player, theirs = self.players[index], source.meta["config"]
        specs = map(spec_from_json, source.meta["populations"])
        fitting = {
            spec.population: saved
            for spec, saved in zip(specs, source.read("model"), strict=True)
            if saved is not None
            and spec.actions == player.spec.actions
            and same_but_for_size(spec.observations, player.spec.observations, self.config)
        }
        if not fitting:
            raise UsageError(
                f"init_from: the environment differs. No population of {run}, whose env is "
                f"{theirs['env']}, has the spaces of '{player.name}'. "
                "Use the same env, env_kwargs and combat."
            )
        for name in "filter_observations", "activation":
            if theirs[name] != getattr(self.config, name):
                raise UsageError(f"init_from: set {name} as it is in {run}.")
        trained_by = theirs["algorithm"]
        is_known = isinstance(trained_by, str) and trained_by in ALGORITHMS
        if is_known and algorithm_class(trained_by).action_rule != player.algorithm.action_rule:
            log.warning(
                f"'{player.name}' has the weights of {run}, but {player.algorithm.name} does not "
                f"turn them into actions as {trained_by} did."
            )
        saved = fitting.get(player.name) or list(fitting.values())[index % len(fitting)]
        is_alike = trained_by == encode(self.config.algorithm, {})
        # A coalition's heads have its shape, and only its first population has them.
        if source.meta["coalitions"] or player.spec.coalition:
            ours = self.describe()
            is_alike &= all(source.meta[key] == ours[key] for key in ("populations", "coalitions"))
        return saved if is_alike else saved | {"heads": None}


def _first_initial_run(config: Config) -> checkpoints.Checkpoint | None:
    entries = [entry for entry in config.per_population.values() if isinstance(entry, dict)]
    runs = filter(None, [config.init_from, *(entry.get("init_from") for entry in entries)])
    return next((checkpoints.find(run, []) for run in runs), None)


def read_as_initial_run(config: Config) -> Config:
    """The config with the readings of the run that its weights come from, if there is one."""
    if (checkpoint := _first_initial_run(config)) is None:
        return config
    saved = checkpoint.meta["config"]
    values = {name: saved[name] for name in ("encode_entities", "mask_key", "activation")}
    readings = saved["_readings"] if has_same_env(saved, config) else None
    if readings and FILES in readings:  # a new run reads a game's files anew
        readings = None
    return derive(config, values | vars(config), readings=readings)


def with_initial_policy(config: Config) -> Config:
    """The config with the initial run's policy and filters, where the world now brings another."""
    if (checkpoint := _first_initial_run(config)) is None:
        return config
    if (policy := trust.policy_of(checkpoint, config)) == preset_of(config).policy:
        return config
    saved = checkpoint.meta["config"]
    filters = {name: saved[name] for name in ("filter_observations", "scale_returns")}
    return derive(config, filters | vars(config), policy=policy)


def _make_players(config: Config, specs: Iterable[Spec]) -> list[Player]:
    algorithm = algorithm_class(config.algorithm)(config)
    return [_make_player(config, algorithm, spec, index) for index, spec in enumerate(specs)]


def _make_player(config: Config, algorithm: Algorithm, spec: Spec, index: int) -> Player:
    options = options_of(config, spec.population, index)
    if options.get("script") is not None:
        return scripted(spec.population, spec, options["script"])
    return Player(
        spec.population,
        spec,
        build=functools.partial(_build, config, options.get("policy")),
        algorithm=algorithm,
        learns=not options.get("frozen", False),
        filtered=config.filter_observations,
        encode_entities=config.encode_entities,
        seed=mix(config.seed, index),
    )


def _build(config: Config, policy: Any, spec: Spec) -> nn.Module:
    if policy is not None:
        return found(policy)(spec)
    if config.policy is not None:
        return given_policy(config, spec)
    return trinity_of(config).build_policy(config, spec)
