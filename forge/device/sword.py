"""A Sword's acting and learning on the device, for populations that are batched together."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from forge.device.rollout import DenseRollout, fill_indices, gather
from forge.device.stacked import stacked
from forge.envs.on_device import Tensors
from forge.experience.batch import COLUMNS, batch_of
from forge.experience.minibatches import ADVANTAGE_KEY, TARGET_KEY
from forge.models.filters import RETURNS_KEY
from forge.models.model import gradients_of, joined
from forge.models.policy import Outputs
from forge.models.tensor_actions import TensorActions
from forge.trinity.sword import Sword


class DeviceSword:
    """Acts and learns for a batch of populations, with the models and the loss of `sword`.

    It takes tensors [slots, ...], and its own are [populations, agents, ...]. A population's
    agents are its slots, padded to the number that the largest population has.
    """

    def __init__(
        self,
        sword: Sword,
        populations: Sequence[int],
        mapping: np.ndarray,
        group: int,
        captures_loss: bool,
    ) -> None:
        """With `captures_loss`, the loss is one that reads no observations."""
        self._captures_loss = captures_loss
        self.populations, self.group, self._sword = populations, group, sword
        self._models = [sword.models[population] for population in populations]
        first, config = self._models[0], sword.config
        self.spec = first.spec
        owned = [np.flatnonzero(mapping == population) for population in populations]
        agents = max(1, *map(len, owned))
        slots = np.array([np.resize(one, agents) for one in owned])
        real = np.arange(agents) < np.array([[len(one)] for one in owned])
        self._slots, self._real = first.tensor(slots), first.tensor(real)
        self._taken = first.tensor(np.flatnonzero(real))
        self._own_slots = first.tensor(slots[real])
        self._actions = TensorActions(first.spec.actions, first.device)
        self._blank = first.tensors(first.spec.observations.allocate(1))
        self.state = torch.zeros(*slots.shape, first.state_size, device=first.device)
        self.earlier = torch.zeros(slots.shape, device=first.device)
        """Each life's discounted rewards before this tick."""
        self.rollout = DenseRollout(config.horizon, config.bptt if first.state_size else 1)

        self._windows = self.rollout.windows * agents
        size = -(-self._windows // config.minibatches)
        self._dealt = torch.arange(config.minibatches * size, device=first.device).view(-1, size)
        self._drawn = self._dealt[0].clone()
        self._scales = torch.zeros(len(populations), 2, device=first.device)

    def by_population(self, values: Tensor) -> Tensor:
        """[slots, ...] -> [populations, agents, ...]"""
        return values.index_select(0, self._slots.flatten()).unflatten(0, self._slots.shape)

    def into_slots(self, target: Tensor, values: Tensor) -> None:
        """Write values [populations x agents, ...] into its own slots of `target`."""
        target.index_copy_(0, self._own_slots, values.index_select(0, self._taken))

    def compile_encoder(self, obs: Tensors) -> None:
        """Run the encoder once, so that the run's clock does not count its compilation."""
        self._models[0].encoded({key: seen[:1] for key, seen in obs.items()}, keep_raw=False)

    # Acting

    def act(
        self, tick: int, obs: Tensors, mask: Tensor, alive: Tensor, noise: Tensor, actions: Tensors
    ) -> None:
        """Choose for one tick, record that, and fill its slots of `actions`."""
        alive, mask = self.by_population(alive) & self._real, self.by_population(mask)
        seen = self._seen(obs, alive)
        self.rollout.observe(tick, seen, self.state)
        outputs = stacked(self._models)(seen, self.state)
        rows = (one.flatten(0, 1) for one in (outputs.params, mask, self.by_population(noise)))
        drawn = self._actions.sample(*rows)
        choices, draws, log_prob = (one.unflatten(0, alive.shape) for one in drawn)
        self.rollout.write(tick, alive=alive, mask=mask, value=outputs.value)
        self.rollout.write(tick, choices=choices, draws=draws, log_prob=log_prob)
        self.state.copy_(outputs.state)  # type: ignore[arg-type]
        for key, values in self._actions.decode(*drawn[:2]).items():
            self.into_slots(actions[key], values)

    def value(self, obs: Tensors, present: Tensor) -> Tensor:
        """Its agents' values [populations, agents] for observations that they do not act on."""
        return stacked(self._models)(self._seen(obs, self.by_population(present)), self.state).value

    def settle(self, tick: int, reward: Tensor, ended: Tensor, last_value: Tensor | None) -> None:
        """Credit the tick's rewards and end its lives. `last_value` is None if none can be cut."""
        reward = self.by_population(reward)
        ended = self.by_population(ended) | ~self.rollout.columns["alive"][tick]
        last = torch.zeros_like(reward) if last_value is None else self.by_population(last_value)
        returns = self.earlier + reward
        self.rollout.write(tick, reward=reward, ended=ended, last_value=last, returns=returns)
        self.earlier.copy_(torch.where(ended, 0, self._sword.config.gamma * returns))
        self.state.masked_fill_(ended[..., None], 0)

    def finish(self, next_value: Tensor, late: Tensor | None) -> Tensors:
        """End the rollout, and give its moments by key, each [populations, 2, ...].

        `late` [ticks, slots] is what the actions get after their lives' ends.
        """
        config, rollout = self._sword.config, self.rollout
        if late is not None:
            for name in "reward", "returns":
                rollout.columns[name][: len(late)] += late[:, self._slots]
        rollout.finish(self.by_population(next_value), config.gamma, config.gae_lambda)
        advantage = rollout.columns["advantage"]
        measured = {key: rollout.obs[key] for key in self._models[0].filtered}
        for key, padding_key in self._models[0].padding_keys.items():
            measured[padding_key] = (rollout.obs[key] == 0).all(-1).any(-1).float()
        measured |= {ADVANTAGE_KEY: advantage, TARGET_KEY: advantage + rollout.columns["value"]}
        if config.scale_returns:
            measured[RETURNS_KEY] = rollout.columns["returns"]
        return {key: rollout.moments(values) for key, values in measured.items()}

    def _seen(self, obs: Tensors, present: Tensor) -> Tensors:
        """Its agents' observations, with a blank one where no agent is `present`."""
        obs = self._models[0].encoded(obs, keep_raw=not self._captures_loss)
        seen = {key: self.by_population(values) for key, values in obs.items()}
        for key in seen.keys() & self._blank.keys():
            seen[key] = torch.where(_like(present, seen[key]), seen[key], self._blank[key])
        return seen

    # Learning

    def draw(
        self, minibatch: int, scales: list[tuple[float, float]], generator: torch.Generator
    ) -> None:
        """Choose what `gradients` works on. `scales` has each advantage's mean and deviation."""
        if minibatch == 0:
            self._scales.copy_(self._models[0].tensor(np.array(scales, np.float32)))
            torch.randperm(self._dealt.numel(), generator=generator, out=self._dealt.view(-1))
        self._drawn.copy_(self._dealt[minibatch])

    def gradients(self) -> tuple[Tensor, Tensor]:
        """The summed gradients [populations, size] of a minibatch, and its counts [populations]."""
        rollout, windows = self.rollout, self._drawn % self._windows
        rows = rollout.rows_of(windows)
        real = (rollout.columns["alive"].flatten()[rows] & (self._drawn < self._windows)).flatten(1)
        indices = fill_indices(real)
        shown = rows.flatten(1).gather(1, indices)
        obs = {} if self._captures_loss and self.state.shape[2] else gather(rollout.obs, shown)
        columns = gather({name: rollout.columns[name] for name in COLUMNS}, shown)
        if self.state.shape[2]:
            outputs = _each(self._unroll(windows, rows), lambda one: _at(one, indices))
        else:
            outputs = stacked(self._models)(obs, self.state.new_zeros(*real.shape, 0))
        # The repeated rows count for the logged means, but not for the gradient.
        outputs = _each(outputs, lambda one: torch.where(_like(real, one), one, one.detach()))
        losses = []
        for index, (population, own) in enumerate(
            zip(self.populations, _apart(outputs), strict=True)
        ):
            seen, played = ({k: v[index] for k, v in table.items()} for table in (obs, columns))
            batch, (mean, deviation) = batch_of(population, seen, played), self._scales[index]
            batch.advantage = (batch.advantage - mean) / (deviation + 1e-8)
            losses.append(self._sword.checked_loss(batch, own) * real.shape[1])
        totals = torch.stack(gradients_of(self._models, torch.stack(losses).sum()))
        # A loss that is not finite spoils its gradient, so that the Pantheon skips the step.
        return totals + 0 * torch.stack(losses).detach()[:, None], real.sum(1)

    def _unroll(self, windows: Tensor, rows: Tensor) -> Outputs:
        """The outputs [populations, length x N, ...] along windows. A new life gets a new state."""
        run, state, steps = stacked(self._models), self.rollout.first_states(windows), []
        for now in rows.unbind(1):
            steps.append(run(gather(self.rollout.obs, now), state))
            ended = self.rollout.columns["ended"].flatten()[now]
            state = steps[-1].state.masked_fill(ended[..., None], 0)  # type: ignore[union-attr]
        return joined(steps, 1)


def _each(outputs: Outputs, change: Callable[[Tensor], Tensor]) -> Outputs:
    extras = {key: change(tensor) for key, tensor in outputs.extras.items()}
    return Outputs(change(outputs.params), change(outputs.value), None, extras)


def _apart(outputs: Outputs) -> list[Outputs]:
    """Each population's outputs. Indexing would give each a gradient the size of the whole."""
    parts = (one.unbind() for one in (outputs.params, outputs.value, *outputs.extras.values()))
    return [
        Outputs(params, value, None, dict(zip(outputs.extras, extras, strict=True)))
        for params, value, *extras in zip(*parts, strict=True)
    ]


def _like(flags: Tensor, values: Tensor) -> Tensor:
    """[populations, N] with further axes of 1, to go with `values`."""
    return flags.view(*flags.shape, *[1] * (values.dim() - 2))


def _at(values: Tensor, indices: Tensor) -> Tensor:
    return values.take_along_dim(_like(indices, values), 1)
