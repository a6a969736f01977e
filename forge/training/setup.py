"""Everything that a training run decides before its first update."""

import dataclasses
import inspect
import logging

from forge.algorithms.base import Algorithm
from forge.cluster.cluster import require_cores
from forge.config import (
    Config,
    algorithm_class,
    given_values,
    gpu_share,
    learns_apart,
    resolve,
    workers,
)
from forge.device import support
from forge.device.realm import DeviceRealm
from forge.device.steps import DeviceSteps
from forge.envs.base import Env
from forge.errors import UsageError
from forge.experience.episode_score import check_score
from forge.experience.extra_inputs import critic_in
from forge.models.model import Model
from forge.play.counting import refuse_persistent
from forge.play.lineup import Lineup, with_initial_policy
from forge.populations.coalitions import meetings, merged
from forge.populations.mapping import makes_teams
from forge.populations.pbt import with_played_agents
from forge.populations.players import groups_of
from forge.text import listed
from forge.training import placement
from forge.training.extra_players import with_extra_players
from forge.training.learning_god import LearningGod
from forge.training.own_code import check_names, check_own_code
from forge.training.realm_pool import RealmPool
from forge.training.resources import Resources
from forge.training.resume import Resume
from forge.trinity.pantheon import Pantheon
from forge.trinity.realm import NativeRealm, RealmSpec, WorldRange
from forge.trinity.trinity import is_built_as_general, role_of, trinity_of

log = logging.getLogger(__name__)


class RunSetup:
    """Checks a config against one world and the machine, without starting anything.

    `lineup` has the populations and the resolved config, which is saved. `playing` adds the
    partners, the league's opponents or the perturbed copies. `config` is what the roles follow: the
    same, but with no `auto` and no open realm count, since each machine decides those anew.
    """

    def __init__(self, probe: Env, resume: Resume | None, resources: Resources) -> None:
        cores, memory = resources.cores_and_memory()
        asked = resources.source.config if resume else with_initial_policy(resources.source.config)
        trinity = trinity_of(asked)
        self._classes = (
            role_of(trinity, "god"),
            role_of(trinity, "sword"),
            algorithm_class(asked.algorithm),
        )
        batch = probe if resources.source.is_batched else None
        if resume is None:
            asked = support.with_card_settings(asked, batch, self._classes)
        asked = resolve(asked, len(probe.agents), max(1, int((probe.acts & probe.alive).sum())))
        check_score(asked, probe)
        critic = critic_in(probe, asked.critic)
        if critic == "joint":
            placement.refuse_oversized_critic(asked, probe, memory)
        algorithm = self._classes[2](asked)
        check_names(trinity, algorithm)

        self.lineup = Lineup.new(asked, probe)
        _refuse_unfit(self.lineup, algorithm, probe)
        _check_partners_are_known(asked, algorithm, probe, is_resumed=resume is not None)
        self._has_saved_worlds = resume is not None and resume.has_all_worlds
        if resume is None:
            self.lineup.take_initial_weights()
        else:
            resume.restore_models(self.lineup)
        if asked.pbt:
            self.lineup.players = with_played_agents(
                self.lineup.players, self.lineup.seats, asked, probe
            )
        self.playing = with_extra_players(self.lineup, algorithm, probe)
        self._groups = groups_of(self.playing.players, probe)

        self.config = config = asked.replace(**algorithm.fixed_fields())
        if config.critic == "auto":
            config.critic = critic
        pantheon = role_of(trinity, "pantheon")
        self.pantheon: Pantheon = pantheon(config, self.playing.players, type(algorithm))
        check_own_code(self.lineup, self.pantheon.player_models, algorithm, probe, resume is None)
        models = list(self.pantheon.player_models.values())
        learning = [one.model for one in self.pantheon.learners.values()]
        config.device = placement.choose_device(config, resources.cards)
        cards = 0 if config.device == "cpu" else resources.cards()
        self._on_device = support.stays_on_device(
            config, batch, self.playing.players, self._classes, models
        )
        config.precision = placement.choose_precision(config, models, self._on_device)
        worlds, rollouts = placement.data_bytes(config, algorithm, probe, models)
        rows = config.envs * len(probe.agents) * algorithm.ticks_held
        data = worlds + rollouts + algorithm.extra_memory(learning, rows, memory)
        if self._on_device and config.realms is None:  # one for each card
            has_cards = config.device == "cuda" and config.ray != "local"
            config.realms = min(cards, config.envs) if has_cards else 1
        if self._on_device and config.device != "cpu":
            placement.refuse_oversized_for_card(config, data, cards)
            data = worlds
        weights = sum(model.flat.nbytes for model in models)
        useful = placement.useful_realms(config, algorithm, probe, models)
        if resume is not None:  # which is exact only with the realms that it had
            useful = max(useful, resume.checkpoint.meta["realms"])
        most = min(useful, config.envs // resources.source.batch)
        config.realms = placement.count_realms(config, most, data, weights, cores, memory)
        self.realms = config.realms
        if not self._on_device:
            placement.warn_of_crowded_card(config, cards)

        _refuse_idle_settings(config, learning, probe)
        self.never_exact = algorithm.why_inexact
        """Why no checkpoint of this run resumes bit for bit, if so."""
        if not probe.can_save:
            self.never_exact = probe.why_not_saved
        elif learns_apart(config):
            self.never_exact = "the rollouts that were under way are not saved"

    def start_realms(self, resources: Resources) -> RealmPool:
        """Start the disciples that the driver talks to: realms, or learning Gods."""
        steps_on_device = self._on_device and support.steps_on_device(self.config, self.pantheon)
        if steps_on_device:
            resources.do_without_ray()
        config, lineup, cluster = self.config, self.playing, resources.cluster
        require_cores(cluster, workers(config, self.realms))
        realm_spec = RealmSpec(
            config,
            resources.source,
            cluster,
            lineup.players,
            lineup.seats,
            self._groups,
            *self._classes,
        )
        worlds = WorldRange(0, config.envs, self.pantheon.updates, self._has_saved_worlds)
        ranges = worlds.split(self.realms)
        card = gpu_share(config, cluster.gpus)
        if self._on_device:
            realm_spec = dataclasses.replace(
                realm_spec,
                captures_loss=support.captures_loss(*self._classes[1:]),
                steps_on_device=steps_on_device,
            )
            if steps_on_device:
                self.pantheon.steps_factory = DeviceSteps(
                    self.pantheon.learners, config.device
                ).begin
            return RealmPool(DeviceRealm, realm_spec, [[one] for one in ranges], gpus=card)
        if not learns_apart(config):
            gpus = 0 if config.topology == "sharded" else card
            return RealmPool(NativeRealm, realm_spec, [[one] for one in ranges], gpus=gpus)
        shares = [ranges[index :: config.gods] for index in range(config.gods)]
        return RealmPool(LearningGod, realm_spec, shares, patience=3, gpus=card)


def _refuse_idle_settings(config: Config, learning: list[Model], probe: Env) -> None:
    """Refuse the settings that could not have the effect that they ask for."""
    is_asked = config.recurrent and "recurrent" in given_values(config)  # and not just tuned
    if is_asked and not any(model.state_size for model in learning):
        raise UsageError(
            f"recurrent is set, but {type(learning[0].policy).__name__} has no state_size, so it "
            "would have no memory. Give it one (docs/guides/policies.md), or give --no-recurrent."
        )
    classes = {type(one.policy) for one in learning}
    if config.policy or config.trinity:
        is_passed = any("activation" in inspect.signature(one).parameters for one in classes)
    else:
        is_passed = any(map(is_built_as_general, classes))
    if given_values(config).get("activation") == "relu" and not is_passed:
        raise UsageError(f"{type(learning[0].policy).__name__} takes no activation. Leave it out.")
    if config.eval_episodes:
        refuse_persistent(probe.persistent)
        if config.eval_ticks:
            raise UsageError("Set eval_episodes or eval_ticks, not both.")


def _refuse_unfit(lineup: Lineup, algorithm: Algorithm, probe: Env) -> None:
    config, learners = lineup.config, [player for player in lineup.players if player.learns]
    if not learners:
        raise UsageError("Every population is frozen or scripted. Leave one to learn.")
    if len(lineup.players) > config.envs * len(probe.agents):
        raise UsageError("There are more populations than agents in all worlds. Raise envs.")
    if algorithm.by_team or algorithm.learns_by:
        _check_sides(lineup, algorithm, probe)
    if algorithm.pairs and (config.league or learns_apart(config)):
        raise UsageError(
            f"algorithm={algorithm.name} does not work with rapid, asynchronous or league."
        )
    algorithm.check([player.spec for player in learners])


def _check_sides(lineup: Lineup, algorithm: Algorithm, probe: Env) -> None:
    """Refuse what would keep an algorithm from seeing the agents that it learns from together."""
    cls, by = type(algorithm), algorithm.learns_by or "side"
    if by not in ("side", "world"):
        raise UsageError(f"{cls.__name__}.learns_by must be 'side', 'world' or None, not {by!r}.")
    start = f"{algorithm.name} learns by {by}"
    if lineup.config.topology == "sharded":
        raise UsageError(f"{start}, and topology=sharded splits {by}s.")
    if algorithm.by_team:
        for split in merged(meetings(lineup.players, lineup.seats, probe, "side")):
            names = ", ".join(f"'{lineup.players[index].name}'" for index in split[:4])
            raise UsageError(
                f"{algorithm.name} needs each side to be one population, and one is split among "
                f"{names}. Change mapping, populations or --sides. Agents with other spaces "
                "cannot share weights: use happo, mappo or qmix for those."
            )


def _check_partners_are_known(
    config: Config, algorithm: Algorithm, probe: Env, is_resumed: bool
) -> None:
    """Speak up where learning goes by side, and partners may have been split among several."""
    cls, sides = type(algorithm), probe.side_names
    # `pqn` and `sac` choose theirs by their settings, and are sound for lone agents too.
    learner = cls if len(sides) == len(probe.agents) else algorithm
    by_side = learner.by_team or learner.learns_by == "side"
    if len(sides) == 1 or not (by_side or config.team_reward):
        return
    start = f"{algorithm.name} learns by side" if by_side else "team_reward goes by side"
    if len(sides) == len(probe.agents):
        problem = (
            f"{start}, and each side here is a single agent, so all would learn independently. "
            "If they are partners, give --sides all."
        )
        if by_side and not is_resumed:  # a saved run must be able to go on
            raise UsageError(f"{problem} Otherwise use iql, sac, ppo or maddpg.")
        log.warning(problem)
    elif probe.declared_sides is None and not makes_teams(config):
        log.warning(
            f"{start}, and none are declared, so these learn apart: {listed(sides)}. "
            "If some win together, give --sides all or a mapping. If not, give --sides teams."
        )
