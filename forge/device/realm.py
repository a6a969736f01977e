"""A realm whose worlds, rollouts and gradients stay on one device."""

import itertools
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch

from forge.algorithms.rounds import Round
from forge.device import graph
from forge.device.god import DeviceGod
from forge.device.stacked import stacking_key
from forge.device.sword import DeviceSword
from forge.envs.checks.validate import validate
from forge.envs.on_device import OnDevice, Tensors
from forge.errors import EnvError, UsageError
from forge.experience.minibatches import Gradient
from forge.models.moments import Moments
from forge.trinity.messages import Broadcast, Report
from forge.trinity.realm import NativeRealm, RealmSpec, WorldRange
from forge.trinity.role import logged_apart


class DeviceRealm(NativeRealm):
    """A realm that collects with one CUDA graph and learns with another.

    For all else, the worlds and the lives go back to the host's God and Sword, so that a
    checkpoint is the same on any device.
    """

    def __init__(self, realm_spec: RealmSpec, world_range: WorldRange) -> None:
        super().__init__(realm_spec, world_range)
        config, (self._sword,) = self.god.config, self.god.swords.local
        assigned = {*vars(self.god), *vars(self._sword)}
        if hooks := sorted(assigned & {"assign", "act", "gradients", "loss"}):
            raise UsageError(f"Define {hooks[0]} in the class, or train with --no-on-device.")
        self._device = device = torch.device(config.device)
        if device.index is not None:
            torch.cuda.set_device(device)  # graphs and compiled worlds use the current one
        self._spec, self._generator = realm_spec, torch.Generator(device)
        groups = realm_spec.group_of_player
        self._device_swords = [
            DeviceSword(
                self._sword, batch, self.mapping, groups[batch[0]], realm_spec.captures_loss
            )
            for batch in self._batches()
        ]
        self._learning = [
            sword
            for sword in self._device_swords
            if realm_spec.players[sword.populations[0]].learns
        ]
        self._entropy = torch.zeros(len(realm_spec.players), device=device)
        self._figures: list[tuple[list[Any], torch.Tensor]] = []
        self._is_on_device = False
        self._take_worlds()

    def load(self, broadcast: Broadcast) -> Report:
        for names, figures in self._figures:
            for (population, name), figure in zip(names, figures.tolist(), strict=True):
                self._sword.log(name, figure, population)
        self._figures = []
        report = super().load(broadcast)
        # A graph would hold on to the numbers that it was captured with.
        weights = [broadcast.entropy.get(index, 0.0) for index in range(len(self._entropy))]
        self._entropy.copy_(torch.tensor(weights))
        as_tensors: Any = {index: self._entropy[index] for index in broadcast.entropy}
        self._sword.algorithm.entropy = as_tensors
        return report

    def collect(self) -> Report:
        self._to_device()
        self._device_god.shaping.fill_(self.god.sharing.shaping)
        noise = self._device_god.noise
        if noise.is_cpu:  # the host path's own draws, so that the two can be compared
            self.god.generator.random(dtype=np.float32, out=noise.numpy())
        self._generator.manual_seed(int(self._sword.algorithm.generator.integers(2**63)))
        if not noise.is_cpu:
            noise.uniform_(generator=self._generator)
        sums, moments = self._play_rollout()
        self.god.ticks_played += self.god.config.horizon
        report = self._report(sums)
        if (fallen := self._device_god.fallen) and fallen.missed_pay:
            raise UsageError(
                "An agent here is paid in a later rollout than that of its death, and no living "
                "partner is paid alike. Only the host can credit that. Train with --no-on-device."
            )
        for sword, tables in zip(self._device_swords, moments, strict=True):
            if sword not in self._learning:
                continue
            for key, table in tables.items():
                for index, pair in zip(sword.populations, table.cpu().numpy(), strict=True):
                    model, count = self._sword.models[index], int(report.stats["steps"][index])
                    # As on the host, the first rollout decides on padding for good.
                    if not (key in model.moments and key in model.padding_keys.values()):
                        report.moments[index, key] = Moments(count, *pair)
        return report

    def learn(self, round: Round) -> dict[int, Gradient]:
        for population, flat in round.weights.items():
            self._sword.models[population].set_flat(flat)
        for sword in self._learning:
            scales = [round.advantages[population] for population in sword.populations]
            sword.draw(round.minibatch, scales, self._generator)
        gradients, names, figures = self._find_gradients()
        self._figures.append((names, figures.clone()))  # reading them now would mean waiting
        if self._spec.steps_on_device:
            return gradients
        counted: Any = {index: (one.total, int(one.count)) for index, one in gradients.items()}
        return {i: Gradient(total.cpu().numpy(), n) for i, (total, n) in counted.items() if n}

    def tick(self) -> None:
        self._to_host()
        super().tick()

    def call_envs(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        self._to_host()
        results = super().call_envs(method, args, kwargs)
        self._take_worlds()  # the call may have declared other rules or arrays
        return results

    def pictures(self) -> dict[str, np.ndarray]:
        self._to_host()
        return super().pictures()

    def get_state(self) -> list[dict[str, Any]]:
        self._to_host()
        return super().get_state()

    def _batches(self) -> list[list[int]]:
        """The populations, in lists that can run together."""
        batches: dict[object, list[int]] = {}
        players, groups = self._spec.players, self._spec.group_of_player
        for index, model in self._sword.models.items():
            key = groups[index], players[index].learns, stacking_key(model)
            batches.setdefault(key, []).append(index)
        return list(batches.values())

    def _take_worlds(self) -> None:
        config, env = self.god.config, self.god.env
        self._worlds = cast(OnDevice, env.on_device(config.device))
        self._device_god = DeviceGod(
            config, env, self._spec.players, self.mapping, self._worlds, self._device_swords
        )
        self.cohorts.prepare(self._device_god.life_counter)
        for sword in self._device_swords:
            sword.compile_encoder(self._worlds.obs[sword.group])
        can_capture = graph.can_capture(self._device)
        acting, learning = self._worlds.capturable, self._spec.captures_loss
        self._play_rollout = graph.Captured("Acting", self._device_god.play, can_capture and acting)
        self._find_gradients = graph.Captured("Learning", self._gradients, can_capture and learning)

    def _gradients(self) -> tuple[dict[int, Gradient], list[Any], torch.Tensor]:
        """A round's gradients, and the names and values of what the loss logged."""
        gradients: dict[int, Gradient] = {}
        with logged_apart(self._sword) as logged:
            for sword in self._learning:
                found: Any = zip(sword.populations, *sword.gradients(), strict=True)
                gradients |= {index: Gradient(total, count) for index, total, count in found}
        names = [name for name, values in logged.items() for _ in values]
        figures = [self._entropy.new_empty(0)]
        for value in itertools.chain(*logged.values()):
            figures.append(torch.as_tensor(value, dtype=torch.float32, device=self._device)[None])
        return gradients, names, torch.cat(figures)

    def _report(self, sums: Tensors) -> Report:
        """A report of the sums, on the host. Rewards that are not finite stop the run."""
        counter, tables = self._device_god.life_counter, list(sums.values())
        joined = torch.cat(tables, 1)
        on_host = (joined if counter.episodes else joined.sum(0, keepdim=True)).cpu().numpy()
        if not np.isfinite(on_host).all():
            self._to_host()
            validate(self.god.env, self.god.ticks_played)
            raise EnvError(f"A reward was NaN or infinite before tick {self.god.ticks_played}.")
        parts = np.split(on_host, np.cumsum([table.shape[1] for table in tables[:-1]]), 1)
        return Report(*self.cohorts.report(dict(zip(sums, parts, strict=True)), counter))

    # The lives, between the host's roles and the device's

    def _to_device(self) -> None:
        if not self._is_on_device:
            self._worlds.push()
            for own, array in self._counts():
                own.copy_(torch.tensor(array))
            for sword, own, array in self._carried():
                own.copy_(sword.by_population(torch.tensor(array, device=self._device)))
            if fallen := self._device_god.fallen:
                fallen.pays_alike.fill_(self.god.sharing.state["pays_alike"])
            self._is_on_device = True

    def _to_host(self) -> None:
        if self._is_on_device:
            self._worlds.pull()
            self.god.adopt_lives()
            for own, array in self._counts():
                array[:] = own.cpu().numpy()
            for sword, own, array in self._carried():
                slots = torch.tensor(array, device=self._device)
                sword.into_slots(slots, own.flatten(0, 1))
                array[:] = slots.cpu().numpy()
            if fallen := self._device_god.fallen:
                self.god.sharing.state["pays_alike"] = bool(fallen.pays_alike)
            self._is_on_device = False

    def _counts(self) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        """The counts of the lives and episodes under way, on the device and on the host."""
        there, here = self._device_god.life_counter, self.god.life_counter
        yield there.age, here.age
        yield there.earned, here.earned
        yield from zip(there.under_way.values(), here.under_way.values(), strict=True)
        if there.episodes and here.episodes:
            for key in sorted(there.episodes.told.keys() | here.episodes.told.keys()):
                yield there.episodes.told_of(key), here.episodes.told_of(key)

    def _carried(self) -> Iterator[tuple[DeviceSword, torch.Tensor, np.ndarray]]:
        """The lives' recurrent states and discounted rewards, on the device and on the host."""
        obs = self.god.view_slots().obs
        self.god.settle_swords()
        for sword in self._device_swords:
            recorder = self._sword.group_recorder(sword.group, obs)
            yield sword, sword.state, recorder.state[:, : sword.state.shape[2]]
            yield sword, sword.earlier, recorder.earlier
