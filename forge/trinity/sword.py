"""The Sword acts, records rollouts, and turns them into gradients."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge import generators
from forge.algorithms.base import Algorithm
from forge.algorithms.rounds import Round
from forge.cluster import runtime
from forge.config import Config
from forge.experience.batch import Batch
from forge.experience.fallen import Fallen
from forge.experience.minibatches import Gradient, Minibatches, filter_moments
from forge.experience.recorder import Recorder, held_back
from forge.experience.returns import NOTHING
from forge.experience.rewards import RewardWatch, cap_outliers, change_rewards
from forge.experience.rollout import Rollout, take
from forge.experience.teams import team_ids
from forge.kernels import compiling
from forge.models.model import Model
from forge.models.policy import TEAM_KEY, Outputs
from forge.populations.players import Player, sources_of
from forge.runs import trees
from forge.spaces import Table
from forge.trinity.messages import Broadcast, Choice, Report, Share, Turn, View
from forge.trinity.networks import Networks
from forge.trinity.role import (
    Role,
    new_algorithm,
    overrides,
    own_state,
    set_own_state,
    take_figures,
)

Moves = list[tuple[int, np.ndarray, Table]]
"""(group, slots, their actions)."""


class Sword(Role):
    """The role that runs the policies, records rollouts and computes gradients.

    `config` is the run's config, and `models` has each population's `Model`. An override holds in
    every topology.
    """

    for_subclasses = "act", "loss", "gradients", "models"

    def __init__(
        self,
        config: Config,
        players: Sequence[Player],
        group_of_player: np.ndarray,
        share: Share,
        seed: int,
        algorithm: type[Algorithm] | None,
    ) -> None:
        """Without an algorithm it only acts, for each player as that was trained to."""
        super().__init__()
        self.config = config
        self.models: dict[int, Model] = {
            index: player.make_model(config.device, config.precision)
            for index, player in enumerate(players)
            if player.script is None
        }
        self._players, self._group_of_player = players, group_of_player
        self._share = share
        self._in_group = {int(group): share.group == group for group in group_of_player}
        self._scripted = [index for index, one in enumerate(players) if one.script is not None]
        self._source_of = sources_of(players)
        self._generator = np.random.default_rng(seed)
        self._by_team = any(model.by_team for model in self.models.values())
        self.algorithm = Algorithm(config)
        if algorithm is not None:
            self.algorithm = new_algorithm(self, config, algorithm, players, self.models)
            self.algorithm.generator = self._generator
        self._reward_watch = RewardWatch()
        # Players that do not learn act as in evaluation, without exploring.
        choosers = [self.algorithm if algorithm and p.learns else p.algorithm for p in players]
        has_own_act = functools.partial(overrides, weakref.proxy(self), Sword.act)
        self._networks = Networks(players, self.models, choosers, has_own_act)
        self._recorders: dict[int, Recorder] = {}
        world, seat = np.divmod(share.global_slot, len(share.sides))
        side = world * len(share.sides) + share.sides[seat]
        self._fallen = Fallen(self._recorders, side, config.gamma)
        self._learns = np.array([player.learns for player in players])
        self._minibatches: list[Minibatches] = []

    def act(self, turn: Turn) -> Choice:
        """Choose actions for one tick. Autograd is off."""
        params, value, state = self._networks.forward(turn)
        return Choice(*self._networks.choose(turn, params), value, state)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The algorithm's loss, as a mean over one population's minibatch."""
        self.algorithm.config = self.config  # a subclass may have replaced it, for a schedule
        self._reward_watch.check(batch)
        return self.algorithm.loss(batch, outputs)

    def gradients(self, round: Round) -> dict[int, Gradient]:
        """The summed gradient of one minibatch, for each population that has samples in it."""
        algorithm, gradients = self.algorithm, dict[int, Gradient]()
        for minibatches in self._minibatches:
            models = minibatches.models
            learning = [p for p in models if round.populations is None or p in round.populations]
            if not learning:
                continue
            if overrides(type(algorithm), Algorithm.before_round):
                with torch.no_grad():
                    algorithm.before_round(algorithm.joint_of(minibatches.rollouts))
            minibatches.deal(round.epoch, self._generator, self.config.minibatches)
            which, found = (round.minibatch, round.advantages), None
            if not (overrides(self, Sword.loss) or "loss" in vars(algorithm)):
                algorithm.config = self.config
                found = minibatches.fast_gradients(*which, algorithm.fast_loss)
            if found is None:
                found = minibatches.gradients(minibatches.draw(*which), learning, self.checked_loss)
            gradients |= found
        return gradients

    # Acting

    @runtime
    def choose_moves(self, view: View, record: bool) -> Moves:
        """One tick's actions for its slots. Without `record`, the rollout does not keep them."""
        self.settle_outcome(view)
        moves = self._run_scripts(view) if self._scripted else []
        act = torch.no_grad()(self.act) if self._networks.runs_own_code else self.act
        for group, slots, players in self._movers(view):
            recorder, obs = self.group_recorder(group, view.obs), view.obs[group]
            rows, seen = recorder.add(self._with_teams(obs, view.tick), slots, players, view.tick)
            columns = recorder.rollout.columns
            mask = view.masks[group].take(slots, 0, columns["mask"][rows], "clip")
            noise = None if view.noise is None else view.noise.take(slots, 0)
            choice = act(Turn(seen, mask, players, columns["state"][rows], noise))
            columns["choices"][rows], columns["draws"][rows] = choice.choices, choice.draws
            columns["log_prob"][rows], columns["value"][rows] = choice.log_prob, choice.value
            if recorder.state.size:
                recorder.state[slots] = choice.state
            layout = self._players[players[0]].spec.actions
            moves.append((group, slots, layout.decode(choice.choices, choice.draws)))
        if not record:
            self._fallen.forget()
            for recorder in self._recorders.values():
                recorder.forget()
        return moves

    def _with_teams(self, obs: Table, tick: int, is_last: bool = False) -> Table:
        """The observations of all its slots, with their teams if a policy asks for those."""
        if not self._by_team:
            return obs
        return obs | {TEAM_KEY: team_ids(self._share.global_slot, self._share.sides, tick, is_last)}

    def settle_outcome(self, view: View) -> None:
        """Credit the last tick's rewards and end its lives."""
        for recorder in self._recorders.values():
            recorder.begin()
        if (outcome := view.outcome) is None:
            return
        cut = {}
        for group, recorder in self._recorders.items():
            recorder.credit(outcome.reward)
            if outcome.final_obs:
                final_obs = outcome.final_obs[group]
                cut[group] = self._bootstrap(recorder, final_obs, outcome.truncated, view.tick)
        if outcome.aftermath:
            values = self._last_values(cut) if cut else None
            self._fallen.follow(outcome.aftermath, outcome.reward, values)
        for recorder in self._recorders.values():
            recorder.end(outcome.ended)

    @runtime
    def finish_rollout(self, view: View) -> None:
        """End a rollout. Lives that are about to act are bootstrapped; the others carry over."""
        self.settle_outcome(view)
        for group in self._group_of_player[self._learns].tolist():  # even if nobody has acted
            self.group_recorder(group, view.obs)
        whole_lives, cut = self.algorithm.whole_lives, {}
        for group, recorder in self._recorders.items():
            wanted = view.acts & (not whole_lives)
            slots, rows = cut[group] = self._bootstrap(recorder, view.obs[group], wanted, view.tick)
            recorder.rollout["mask"][rows] = view.masks[group][slots]
            if self.config.scale_returns:
                for index, model in self._models_of(group).items():
                    cap_outliers(index, model, recorder.rollout)
        self._fallen.finish(self._last_values(cut))
        dead = {group: self._fallen.rows(group) for group in self._recorders}
        waiting = held_back(self._recorders, dead, self._learns, self.algorithm.learns_by)
        for group, recorder in self._recorders.items():
            moved = recorder.finish(self.config.gamma, whole_lives, *cut[group], waiting[group])
            self._fallen.move(group, moved[: len(dead[group])])

    def _last_values(self, cut: dict[int, tuple[np.ndarray, slice]]) -> np.ndarray:
        """The values [slots] of the learners that `_bootstrap` cut in each group, or else NaN."""
        values = np.full(len(self._share.group), np.nan)
        for group, (slots, rows) in cut.items():
            value, player = (self._recorders[group].rollout[c][rows] for c in ("value", "player"))
            values[slots] = np.where(self._learns[player], value, np.nan)
        return values

    def _bootstrap(
        self, recorder: Recorder, obs: Table, wanted: np.ndarray, tick: int
    ) -> tuple[np.ndarray, slice]:
        """Close the open rows of the `wanted` slots with the value of a last observation."""
        rollout = recorder.rollout
        slots = np.flatnonzero(wanted & (recorder.open_row != NOTHING))
        players = rollout["player"][recorder.open_row[slots]]
        order = players.argsort(kind="stable")
        slots, players = slots[order], players[order]
        rows, seen = recorder.add(self._with_teams(obs, tick, is_last=True), slots, players, tick)
        recorder.open_row[slots] = NOTHING
        if len(slots):
            rollout["mask"][rows], rollout["choices"][rows] = True, 0
            turn = Turn(seen, rollout["mask"][rows], players, rollout["state"][rows], None)
            rollout["value"][rows] = self._networks.forward(turn)[1]
        return slots, rows

    @torch.no_grad()
    def inspect_slots(self, view: View) -> np.ndarray:
        """Each slot's value and then its action probabilities, or NaN: [slots, 1 + logits]."""
        self.settle_outcome(view)
        widest = max(mask.shape[1] for mask in view.masks.values())
        found = np.full((len(view.acts), 1 + widest), np.nan, np.float32)
        for group, slots, players in self._movers(view):
            seen = take(self._with_teams(view.obs[group], view.tick), slots)
            state = self.group_recorder(group, view.obs).state[slots]
            turn = Turn(seen, view.masks[group][slots], players, state, None)
            params, found[slots, 0], _ = self._networks.forward(turn)
            found[slots, 1 : 1 + turn.mask.shape[1]] = self._networks.probabilities(turn, params)
        return found

    def _movers(self, view: View) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each group, the slots where a network moves now, sorted by player, with those."""
        for group in view.obs:
            if (in_group := self._in_group.get(group)) is not None:
                slots, players = self._networks.movers(view.acts, view.player, in_group)
                if len(slots):
                    yield group, slots, players

    @torch.no_grad()
    def _run_scripts(self, view: View) -> Moves:
        moves = []
        for index in self._scripted:
            slots = np.flatnonzero(view.acts & (view.player == index))
            player, group = self._players[index], self._group_of_player[index]
            if len(slots):
                obs, mask = take(view.obs[group], slots), view.masks[group][slots]
                moves.append((group, slots, player.run_script(obs, mask, self._generator)))
        return moves

    def group_recorder(self, group: int, obs: dict[int, Table]) -> Recorder:
        """A group's recorder. The first call makes it, for observations shaped like `obs`."""
        if group not in self._recorders:
            models = list(self._models_of(group).values())
            state_size = max(model.state_size for model in models)
            like, share = self._with_teams(obs[group], 0), self._share
            who = group, share.teams, share.sides
            rollout = Rollout.empty(like, models[0].spec.actions, state_size, *who)
            self._recorders[group] = Recorder(rollout, share.global_slot)
        return self._recorders[group]

    def _models_of(self, group: int) -> dict[int, Model]:
        return {i: model for i, model in self.models.items() if self._group_of_player[i] == group}

    # Learning

    def finished_rollouts(self) -> dict[int, Rollout]:
        return {group: recorder.rollout for group, recorder in self._recorders.items()}

    @runtime
    def prepare_minibatches(
        self, rollouts: dict[int, Rollout] | None = None, lagged: bool = False
    ) -> Report:
        """Get ready to learn from its own finished rollouts, or from those that it was sent."""
        algorithm, config = self.algorithm, self.config
        self._minibatches, report = [], Report()
        if rollouts is None:
            rollouts = self.finished_rollouts()
        if not rollouts:
            return report
        if algorithm.pairs:  # the copies feed their population's filter
            for rollout in rollouts.values():
                rollout["player"][:] = self._source_of[rollout["player"]]
        own = {p: rollouts[self._group_of_player[p]] for p in np.flatnonzero(self._learns).tolist()}
        if algorithm.changes_rewards:
            for index, rollout in own.items():
                change_rewards(algorithm.rewards, index, self.models[index], rollout, config.gamma)
        kept = algorithm.keep_all(own, lagged)
        for coalition in algorithm.coalitions:
            models, theirs = {p: self.models[p] for p in coalition}, {p: kept[p] for p in coalition}
            by = algorithm.kept_together(coalition)
            self._minibatches.append(minibatches := Minibatches(models, theirs, config.bptt, by))
            for index, model in models.items():
                moments = filter_moments(index, model, own[index], config.scale_returns)
                moments |= minibatches.moments(index)
                report.moments |= {(index, key): one for key, one in moments.items()}
        return report

    def checked_loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """`loss`, refused if it edits the rewards to no effect."""
        self._reward_watch.start(batch)
        loss = self.loss(batch, outputs)
        self._reward_watch.check(batch)
        return loss

    @runtime
    def learn_round(self, round: Round) -> dict[int, Gradient]:
        """`gradients`, after loading the weights that have moved."""
        for population, flat in round.weights.items():
            self.models[population].set_flat(flat)
        self._networks.forget_weights()
        self.algorithm.round = round
        return self.gradients(round)

    @runtime
    def load_broadcast(self, broadcast: Broadcast) -> Report:
        """Take the weights for the next update, and hand in the last one's figures."""
        for population, weights in broadcast.weights.items():
            self.models[population].set_flat(weights.flat)
            self.models[population].set_moments(weights.moments)
        for copy, (seed, sign) in broadcast.perturbations.items():
            model, source = self.models[copy], broadcast.weights[self._source_of[copy]]
            change = self.algorithm.perturbation(seed, len(source.flat))
            model.set_flat(source.flat + sign * change * model.trainable())
            model.set_moments(source.moments)
        self._networks.forget_weights()
        self._reward_watch.is_due = not has_capturable_loss(type(self), type(self.algorithm))
        self.algorithm.entropy = broadcast.entropy
        self.algorithm.agent_steps = broadcast.agent_steps
        report = Report(figures=take_figures(self, "sword"), compiling=compiling.take_seconds())
        if overrides(type(self), Sword.act) and 0 in self._share.global_slot[:1]:
            copies = trees.snapshot(self.state).items()
            report.acting_state = {k: v for k, v in copies if not isinstance(v, trees.Unsavable)}
        return report

    # Buffers and checkpoints

    def clear_rollouts(self) -> None:
        self._minibatches = []
        for recorder in self._recorders.values():
            recorder.clear()

    def get_own_state(self) -> dict[str, Any]:
        return own_state(self, self.algorithm)

    def set_own_state(self, saved: dict[str, Any]) -> None:
        set_own_state(self, saved, self.algorithm)

    def get_full_state(self) -> dict[str, Any]:
        return {
            **self.get_own_state(),
            "generator": self._generator.bit_generator.state,
            "globals": generators.get_state() if self.config.topology == "sharded" else None,
            "fallen": self._fallen.get_state(),
            "recorders": [[int(group), r.get_state()] for group, r in self._recorders.items()],
        }

    def set_full_state(self, state: dict[str, Any], obs: dict[int, Table]) -> None:
        self.set_own_state(state)
        self._generator.bit_generator.state = state["generator"]
        if state["globals"] is not None:
            generators.set_state(state["globals"])
        self._recorders.clear()
        self._fallen.set_state(state["fallen"])
        for group, saved in state["recorders"]:
            self.group_recorder(group, obs).set_state(saved)


def has_capturable_loss(sword: type[Sword], algorithm: type[Algorithm]) -> bool:
    """Whether all of the loss is code that has declared `loss_is_capturable`."""
    return algorithm.loss_is_capturable and not overrides(sword, Sword.loss)
