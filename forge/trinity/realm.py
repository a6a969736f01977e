"""A realm is a batch of worlds with its God and Swords."""

import traceback
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from forge import generators
from forge.algorithms.base import Algorithm
from forge.algorithms.rounds import Round
from forge.cluster import Cluster
from forge.config import Config, found, learns_apart, preset_of
from forge.envs.base import Env
from forge.envs.checks.inspection import TICKS, Inspection
from forge.envs.checks.validate import validate
from forge.envs.compiled.world import World
from forge.envs.source import EnvSource
from forge.envs.stack import first_part
from forge.envs.stagger import stagger
from forge.experience.cohorts import CohortSorter
from forge.experience.life_stats import add_up
from forge.experience.minibatches import Gradient
from forge.kernels import compiling
from forge.populations.mapping import seating
from forge.populations.players import Player
from forge.populations.selection import credited_to
from forge.seeds import mix, training_seed
from forge.trinity.god import God
from forge.trinity.messages import Broadcast, Report, Segment, add_reports
from forge.trinity.sword import Sword

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class WorldRange:
    """One realm's range of the run's worlds."""

    first_world: int
    worlds: int
    generation: int = 0
    """Differs from launch to launch and for each replacement, to give fresh seeds."""
    is_saved: bool = False
    """Whether a checkpoint's worlds are about to replace these."""

    def seed(self, config: Config) -> int:
        """The seed of the realm's own generators."""
        return mix(config.seed, self.generation, self.first_world, self.worlds)

    def inspection(self, env: Env, source: EnvSource) -> Inspection:
        """A wrapper to reset and step `env` through, which checks a new run's first worlds."""
        return Inspection(env, source, 0 if self.first_world or self.generation else TICKS)

    def start(self, env: Env | Inspection, config: Config) -> None:
        env.reset(training_seed(config.seed, self.generation) + self.first_world)

    def leads(self, config: Config) -> np.ndarray:
        """The ticks [worlds] by which each world starts ahead, spread evenly up to `stagger`."""
        shares = (self.first_world + np.arange(self.worlds)) * _GOLDEN % 1
        return (shares * config.stagger).astype(int)

    def split(self, parts: int) -> list["WorldRange"]:
        """Near-equal ranges."""
        shares = np.array_split(self.first_world + np.arange(self.worlds), parts)
        return [replace(self, first_world=int(one[0]), worlds=len(one)) for one in shares]


@dataclass(frozen=True)
class RealmSpec:
    """What every realm of a run is built from. Its config has no `auto` left in it."""

    config: Config
    source: EnvSource
    cluster: Cluster
    players: list[Player]
    seats: np.ndarray
    group_of_player: np.ndarray
    god: type[God]
    sword: type[Sword]
    algorithm: type[Algorithm]
    captures_loss: bool = False
    """Whether a `DeviceRealm` may capture the loss in a CUDA graph."""
    steps_on_device: bool = False
    """Whether a `DeviceRealm`'s gradients stay tensors, for an optimiser on the device."""


class Realm(Protocol):
    """What the runner calls on a realm, or on a learning God in its place."""

    def load(self, broadcast: Broadcast) -> Report:
        """Take the Pantheon's weights, and give the figures logged since the last time."""

    def collect(self) -> Report:
        """Play a rollout and get ready to learn from it."""

    def learn(self, round: Round) -> dict[int, Gradient]:
        """The summed gradient of one minibatch, by population."""

    def tick(self) -> None:
        """Play one tick that is neither learned from nor counted."""

    def call_envs(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Call a method on every environment, and list the results."""

    def pictures(self) -> dict[str, np.ndarray]:
        """The preset's pictures of the worlds, by tag."""

    def clear(self) -> None:
        """Free the finished rollouts."""

    def get_state(self) -> list[dict[str, Any]]:
        """An entry for each realm. Without worlds, it holds only the roles' own `state`."""

    def set_state(self, realms: list[dict[str, Any]], same_layout: bool) -> None:
        """Take its worlds from the saved realms, and their lives too if the layout is the same."""

    def close(self) -> None:
        """Close the environments and stop its workers."""


class NativeRealm(Realm):
    """A worker with a batch of worlds, which plays rollouts and computes their gradients."""

    def __init__(self, realm_spec: RealmSpec, world_range: WorldRange) -> None:
        self._config = config = realm_spec.config
        self._range = world_range
        if world_range.first_world == 0:
            compiling.announce()
        self._env = realm_spec.source.make_for_training(config, world_range.worlds)
        if isinstance(self._env, World) and config.ray != "local":
            # So that it names an endless loop before the driver gives up on the realm.
            self._env.max_tick_seconds = min(self._env.max_tick_seconds, config.timeout / 2)
        self._inspection = world_range.inspection(self._env, realm_spec.source)
        world_range.start(self._inspection, config)
        validate(self._env, 0)
        if config.stagger and not world_range.is_saved:
            leads = world_range.leads(config)
            stagger(self._env, self._inspection.step, leads, world_range.seed(config))
            self._inspection.close()  # its twins have played on
        self.mapping = seating(realm_spec.seats, self._env, world_range.first_world)
        self.god = realm_spec.god(
            config,
            self._env,
            realm_spec.players,
            self.mapping,
            realm_spec.sword,
            world_range.seed(config),
            realm_spec.algorithm,
            world_range.first_world,
            realm_spec.cluster if config.topology == "sharded" else None,
        )
        self.god.step_env = self._inspection.step
        scored = [realm_spec.players[index].learns for index in credited_to(realm_spec.players)]
        self.cohorts = CohortSorter(
            self.god.life_counter, world_range.first_world, scored, config.horizon
        )
        if config.stagger:
            self.cohorts.lose_track()

    def load(self, broadcast: Broadcast) -> Report:
        self.cohorts.update = broadcast.update
        return self.god.load_broadcast(broadcast)

    def collect(self) -> Report:
        return add_reports([self._play(), *self.god.swords.call(Sword.prepare_minibatches)])

    def learn(self, round: Round) -> dict[int, Gradient]:
        return add_up(self.god.swords.call(Sword.learn_round, round))

    def sample(self, broadcast: Broadcast) -> Segment:
        """Play a rollout with these weights, for a God that learns elsewhere."""
        report = add_reports([self.load(broadcast), self._play()])
        (rollouts,) = self.god.swords.call(Sword.finished_rollouts)
        copies = {group: r.select(np.arange(r.size)) for group, r in rollouts.items()}
        return Segment(copies, broadcast.update, report)

    def tick(self) -> None:
        self.god.play_tick(record=False)
        self.god.take_life_stats()
        self.cohorts.lose_track()

    def call_envs(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._env.call(method, *args, **kwargs)

    def pictures(self) -> dict[str, np.ndarray]:
        return found(preset_of(self._config).pictures)(first_part(self._env))

    def clear(self) -> None:
        self.god.swords.call(Sword.clear_rollouts)

    def get_state(self) -> list[dict[str, Any]]:
        entry: dict[str, Any] = {"first_world": self._range.first_world, "worlds": []}
        try:
            if self._env.can_save:
                entry["worlds"] = [self._env.get_state(world) for world in range(self._env.worlds)]
        except Exception:  # the realm itself is sound, and the weights are still worth saving
            entry["problem"] = traceback.format_exc()
        if not entry["worlds"]:
            return [entry | {"god": self.god.get_own_state()}]
        entry["cohorts"] = self.cohorts.get_state()
        return [entry | {"god": self.god.get_full_state(), "globals": generators.get_state()}]

    def set_state(self, realms: list[dict[str, Any]], same_layout: bool) -> None:
        first = self._range.first_world
        if any(saved["worlds"] for saved in realms):
            self.cohorts.lose_track()
        for saved in realms:
            for world, state in enumerate(saved["worlds"], saved["first_world"] - first):
                if 0 <= world < self._env.worlds:
                    self._env.set_state(world, state)
        saved = nearest_realm(realms, first)
        if same_layout and saved["worlds"] and saved["first_world"] == first:
            self.god.set_full_state(saved["god"])
            generators.set_state(saved["globals"])
            # A learning God's last rollouts are lost, and with them some episodes' ends.
            if not any("learner" in one for one in realms):
                self.cohorts.set_state(saved["cohorts"])
        else:
            self.god.set_own_state(saved["god"])
        learners = [one for one in realms if "learner" in one]
        if learners and not learns_apart(self._config):  # a learning God had the replay buffer
            self.god.swords.call(Sword.set_own_state, nearest_realm(learners, first)["learner"])

    def close(self) -> None:
        self._inspection.close()
        self.god.swords.close()
        self._env.close()

    def _play(self) -> Report:
        self.god.play_rollout()
        return Report(*self.cohorts.report(self.god.take_life_stats()))


def nearest_realm(realms: list[dict[str, Any]], world: int) -> dict[str, Any]:
    """The saved realm that had this world, or else the closest one."""
    earlier = [realm for realm in realms if realm["first_world"] <= world]
    return max(earlier, key=lambda realm: realm["first_world"]) if earlier else realms[0]
