"""The Sword acts, records rollouts, and turns them into gradients."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.cluster import generators, runtime
from forge.config import Config
from forge.learn import losses
from forge.learn.evolution import perturbation
from forge.learn.lesson import Batch, Lesson, make_lessons
from forge.learn.recorder import Recorder
from forge.learn.returns import NOTHING
from forge.learn.rollout import Rollout, take
from forge.models.distribution import branch_log_probs, sample
from forge.models.model import Model
from forge.models.policy import Outputs
from forge.spaces import Table
from forge.trinity.messages import Broadcast, Choice, Gradient, Outcome, Report, Round, Turn, View
from forge.trinity.players import Player, sources_of
from forge.trinity.role import Role

Moves = list[tuple[int, np.ndarray, Table]]
"""(group, slots, their actions)."""


class Sword(Role):
    """Holds copies of the policies. Override `act`, `loss` or `gradients`.

    `config` is the run's config, and `models[population].policy` a population's torch module.
    """

    def __init__(
        self,
        config: Config,
        players: Sequence[Player],
        group_of_player: np.ndarray,
        group_of_slot: np.ndarray,
        seed: int,
    ) -> None:
        super().__init__()
        self.config = config
        self.models: dict[int, Model] = {
            index: player.make_model(config.device, config.precision)
            for index, player in enumerate(players)
            if player.script is None
        }
        self._players, self._group_of_player = players, group_of_player
        self._group_of_slot = group_of_slot
        self._scripted = np.array([player.script is not None for player in players])
        self._source_of = sources_of(players)
        self._entropy: dict[int, float] = {}
        self._generator = np.random.default_rng(seed)
        self._recorders: dict[int, Recorder] = {}
        self._lessons: list[Lesson] = []

    def act(self, turn: Turn) -> Choice:
        """Choose actions for one tick. Autograd is off."""
        params, value, state = self._forward(turn.obs, turn.population, turn.state)
        layout = self._players[turn.population[0]].spec.actions
        return Choice(*sample(layout, params, turn.mask, turn.noise), value, state)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """PPO's loss, as a mean over one population's minibatch."""
        config, population = self.config, batch.population
        model = self.models[population]
        weights = config.value_weight, self._entropy[population]
        ppo = losses.PPO(model.spec.actions, config.clip, *weights, model.value_scale)
        loss, terms = ppo(batch, outputs.params, outputs.value)
        for name, term in zip(losses.TERMS, terms, strict=True):
            self.log(name, term, population)
        return loss

    def gradients(self, round: Round) -> dict[int, Gradient]:
        """The summed gradient of one minibatch, for each population that has samples in it."""
        gradients = {}
        for lesson in self._lessons:
            if round.minibatch == 0:
                lesson.shuffle(self._generator, self.config.minibatches)
            scale = round.advantages.get(lesson.population, (0.0, 1.0))
            if replayed := lesson.minibatch(round.minibatch, *scale):
                batch, outputs = replayed
                count, loss = len(batch.target), self.loss(batch, outputs)
                total = lesson.model.gradient(loss * count)
                if not np.isfinite(loss.item()):
                    total[:] = np.nan  # so that the Pantheon skips the step
                gradients[lesson.population] = Gradient(total, count)
        return gradients

    # Acting

    @runtime
    @torch.no_grad()
    def _tick(self, outcome: Outcome | None, view: View, record: bool) -> Moves:
        self._settle(outcome, view)
        moves = self._run_scripts(view) if self._scripted.any() else []
        for group, slots in self._acting(view):
            recorder = self._recorder(group, view)
            rollout, players = recorder.rollout, view.player[slots]
            rows = recorder.add(view.obs[group], slots, players)
            mask = view.masks[group].take(slots, 0, rollout["mask"][rows], "clip")
            noise = None if view.noise is None else view.noise.take(slots, 0)
            choice = self.act(
                Turn(take(rollout.obs, rows), mask, players, rollout["state"][rows], noise)
            )
            for column in "choices", "draws", "log_prob", "value":
                rollout[column][rows] = getattr(choice, column)
            recorder.state[slots] = choice.state
            layout = self._players[players[0]].spec.actions
            moves.append((group, slots, layout.decode(choice.choices, choice.draws)))
        for recorder in () if record else self._recorders.values():
            recorder.forget()
        return moves

    def _settle(self, outcome: Outcome | None, view: View) -> None:
        """Credit the last tick's rewards and end its lives."""
        for group, recorder in self._recorders.items():
            recorder.begin()
            if outcome is not None:
                recorder.credit(outcome.reward)
                if outcome.final_obs:
                    self._bootstrap(recorder, outcome.final_obs[group], outcome.truncated)
                recorder.end(np.flatnonzero(outcome.ended))

    @runtime
    def _finish(self, outcome: Outcome | None, view: View) -> None:
        """End a segment. Lives that are about to act are bootstrapped; the others carry over."""
        self._settle(outcome, view)
        whole_lives = self.config.algorithm == "lives"
        for group, recorder in self._recorders.items():
            cut = self._bootstrap(recorder, view.obs[group], view.acts & (not whole_lives))
            recorder.finish(self.config.gamma, whole_lives, *cut)

    @torch.no_grad()
    def _bootstrap(
        self, recorder: Recorder, obs: Table, wanted: np.ndarray
    ) -> tuple[np.ndarray, slice]:
        """Close the open rows of the `wanted` slots with the value of a last observation."""
        rollout = recorder.rollout
        slots = np.flatnonzero(wanted & (recorder.open_row != NOTHING))
        players = rollout["player"][recorder.open_row[slots]]
        order = players.argsort(kind="stable")
        slots, players = slots[order], players[order]
        rows = recorder.add(obs, slots, players)
        recorder.open_row[slots] = NOTHING
        if len(slots):
            rollout["mask"][rows], rollout["choices"][rows] = True, 0
            seen = take(rollout.obs, rows)
            rollout["value"][rows] = self._forward(seen, players, rollout["state"][rows])[1]
        return slots, rows

    @torch.no_grad()
    def _inspect(self, outcome: Outcome | None, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Values [slots] and probabilities [slots, logits] for the next tick, or NaN."""
        self._settle(outcome, view)
        widest = max(mask.shape[1] for mask in view.masks.values())
        found = np.full((len(view.acts), 1 + widest), np.nan, np.float32)
        for group, slots in self._acting(view):
            players, state = view.player[slots], self._recorder(group, view).state[slots]
            params, found[slots, 0], _ = self._forward(take(view.obs[group], slots), players, state)
            layout, mask = self._players[players[0]].spec.actions, view.masks[group][slots]
            if branches := branch_log_probs(
                layout, torch.from_numpy(params), torch.from_numpy(mask)
            ):
                found[slots, 1 : 1 + layout.logits] = torch.cat(branches).exp().numpy().T
        return found[:, 0], found[:, 1:]

    def _forward(
        self, obs: Table, players: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Params, values and next states of rows that are sorted by player."""
        edges = [0, *(np.flatnonzero(players[1:] != players[:-1]) + 1).tolist(), len(players)]
        params, values, next_state = [], [], np.zeros_like(state)
        for start, stop in itertools.pairwise(edges):
            model, rows = self.models[players[start]], slice(start, stop)
            outputs = model(
                model.tensors(take(obs, rows)), model.tensor(state[rows, : model.state_size])
            )
            params.append(outputs.params)
            values.append(outputs.value)
            if outputs.state is not None:
                next_state[rows, : model.state_size] = outputs.state.float().cpu().numpy()
        return torch.cat(params).cpu().numpy(), torch.cat(values).cpu().numpy(), next_state

    def _acting(self, view: View) -> Iterator[tuple[int, np.ndarray]]:
        """For each group, the slots where a network moves now, sorted by player."""
        acts = view.acts & ~self._scripted[view.player]
        for group in view.obs:
            slots = np.flatnonzero(acts & (self._group_of_slot == group))
            if len(slots):
                yield group, slots[view.player[slots].argsort(kind="stable")]

    def _run_scripts(self, view: View) -> Moves:
        moves = []
        for index in np.flatnonzero(self._scripted).tolist():
            slots = np.flatnonzero(view.acts & (view.player == index))
            player, group = self._players[index], self._group_of_player[index]
            if len(slots):
                obs, mask = take(view.obs[group], slots), view.masks[group][slots]
                moves.append((group, slots, player.run_script(obs, mask, self._generator)))
        return moves

    def _recorder(self, group: int, view: View) -> Recorder:
        if group not in self._recorders:
            models = list(self._models_of(group).values())
            state_size = max(model.state_size for model in models)
            rollout = Rollout.empty(view.obs[group], models[0].spec.actions, state_size)
            self._recorders[group] = Recorder(rollout, len(self._group_of_slot))
        return self._recorders[group]

    def _models_of(self, group: int) -> dict[int, Model]:
        return {i: model for i, model in self.models.items() if self._group_of_player[i] == group}

    # Learning

    def _rollouts(self) -> dict[int, Rollout]:
        return {group: recorder.rollout for group, recorder in self._recorders.items()}

    @runtime
    def _prepare(self, rollouts: dict[int, Rollout] | None = None, lagged: bool = False) -> Report:
        """Make lessons of its own finished rollouts, or of those that it was sent."""
        self._lessons = []
        for group, rollout in (self._rollouts() if rollouts is None else rollouts).items():
            if self.config.algorithm == "es":  # the copies feed their population's filter
                rollout["player"][:] = self._source_of[rollout["player"]]
            learning = {i: m for i, m in self._models_of(group).items() if self._players[i].learns}
            self._lessons += make_lessons(rollout, learning, self.config, lagged)
        moments = {
            (lesson.population, key): moments
            for lesson in self._lessons
            for key, moments in lesson.moments(self.config.scale_returns).items()
        }
        return Report(moments=moments)

    @runtime
    def _learn(self, round: Round) -> dict[int, Gradient]:
        for population, flat in round.weights.items():
            self.models[population].set_flat(flat)
        return self.gradients(round)

    @runtime
    def _load(self, broadcast: Broadcast) -> Report:
        """Take the weights for the next update, and hand in the last one's figures."""
        for population, weights in broadcast.weights.items():
            self.models[population].set_flat(weights.flat)
            self.models[population].set_moments(weights.moments)
        for guest, (seed, size) in broadcast.perturbations.items():
            model, source = self.models[guest], broadcast.weights[self._source_of[guest]]
            model.set_flat(
                source.flat + size * perturbation(seed, len(source.flat)) * model.trainable()
            )
            model.set_moments(source.moments)
        self._entropy = broadcast.entropy
        return Report(figures=self._take_figures("sword"))

    # Keeping

    def _clear(self) -> None:
        self._lessons = []
        for recorder in self._recorders.values():
            recorder.clear()

    def _get_state(self) -> dict[str, Any]:
        return {
            **self._get_own(),
            "generator": self._generator.bit_generator.state,
            "globals": generators.get_state() if self.config.topology == "sharded" else None,
            "recorders": [[int(group), r.get_state()] for group, r in self._recorders.items()],
        }

    def _set_state(self, state: dict[str, Any], view: View) -> None:
        self._set_own(state)
        self._generator.bit_generator.state = state["generator"]
        if state["globals"] is not None:
            generators.set_state(state["globals"])
        self._recorders = {}
        for group, saved in state["recorders"]:
            self._recorder(group, view).set_state(saved)
