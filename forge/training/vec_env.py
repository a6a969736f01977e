"""Environments in realms, for users who bring their own learner."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from forge.cluster import Ascend, runtime
from forge.cluster.calls import Call
from forge.cluster.cluster import require_cores
from forge.config import Config
from forge.envs.base import endings, forget_last_pay
from forge.envs.checks.validate import validate
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.experience.rollout import take
from forge.spaces import Layout, Table
from forge.training import placement
from forge.training.blacksmith import CLEAR_EVERY, Blacksmith, as_config, refuse_closed
from forge.trinity.realm import WorldRange

_COLUMNS = ("side_reward", "alive", "acts", "life")

log = logging.getLogger(__name__)


class VecEnvRealm:
    """Holds one range of the worlds."""

    def __init__(self, source: EnvSource, world_range: WorldRange, config: Config) -> None:
        self._range, self.env = world_range, source.make_for_training(config, world_range.worlds)
        self._inspection = world_range.inspection(self.env, source)
        self.tick_listener: Any = None

    def reset(self, config: Config) -> dict[str, Any]:
        self._range.start(self._inspection, config)
        self._ticks = 0
        return self._arrays(self.env.alive.copy(), *np.zeros((2, self.env.slots), bool))

    @runtime
    def step(self, actions: dict[int, Table]) -> dict[str, Any]:
        env = self.env
        lived, life = env.alive.copy(), env.life.copy()
        own = {group: {k: v.copy() for k, v in table.items()} for group, table in actions.items()}
        forget_last_pay(env)
        tables = [own[group] for group in env.group_of_team]
        self._inspection.step(tables)
        self._ticks += 1
        if self.tick_listener is not None:
            widest = max(mask.shape[1] for mask in env.masks)
            unknown = np.full((env.slots, 1 + widest), np.nan, np.float32)
            self.tick_listener(env, env.team, tables, lambda: (unknown[:, 0], unknown[:, 1:]))
        ended, truncated = endings(env, lived, life)
        born = env.alive & (~lived | ended)
        return self._arrays(born, ended & ~truncated, truncated)

    def close(self) -> None:
        self._inspection.close()
        self.env.close()

    def _arrays(
        self, born: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> dict[str, Any]:
        env = self.env
        validate(env, self._ticks)
        arrays = {name: getattr(env, name) for name in _COLUMNS}
        arrays["reward"] = env.reward + env.side_reward
        arrays["obs"] = {group: env.obs[group] for group in env.groups}
        arrays["mask"] = {group: env.masks[group] for group in env.groups}
        cut = np.flatnonzero(truncated)
        arrays["final_obs"] = {group: take(env.final_obs[group], cut) for group in env.groups}
        flags = {"born": born, "terminated": terminated, "truncated": truncated}
        return arrays | flags | {"infos": env.infos}


class VecEnv(Blacksmith):
    """Steps environments on Forge's workers, for a training loop of your own.

    Arrays have one row for each of the `slots`, in the order of `forge.Env`. Observations and
    actions are one array for a plain space, and a dict by leaf key for a nested one. Where teams
    have different spaces, they are dicts of those by team name, each with a row for every slot.
    `team` [slots] indexes `teams`.
    """

    for_subclasses = "reset", "step", "send", "recv", "teams", "team", "slots"

    def __init__(self, config: Config | type[Config] | None = None) -> None:
        given = as_config(config)
        for name in "critic", "topology", "asynchronous":
            if vars(given).get(name, getattr(Config, name)) != getattr(Config, name):
                log.warning(f"{name} belongs to Forge's learner, so it has no effect in VecEnv.")
        super().__init__(given.replace(topology="native", asynchronous=False))
        for name in "max_life", "agent_index", "team_reward":
            if vars(given).get(name):
                raise UsageError(f"{name} belongs to Forge's learner, and VecEnv has none.")
        with self.resources.starting() as probe:
            self.config = config = self.resources.source.config
            self._probe, self.teams = probe, probe.teams
            self.team, self.slots = np.tile(probe.team, config.envs), probe.slots * config.envs
            batch, machine = self.resources.source.batch, self.resources.cores_and_memory()
            count = placement.count_realms(config, config.envs // batch, 0, 0, *machine)
            require_cores(self.resources.cluster, count)
            self._ranges = WorldRange(0, config.envs).split(count)
            self.resources.close_probe()
            self._realms = Ascend(
                self.resources.cluster,
                VecEnvRealm,
                [(self.resources.source, world_range, config) for world_range in self._ranges],
                seeds=[world_range.seed(config) for world_range in self._ranges],
                timeout=config.timeout,
            )
        self._resets = self._ticks = 0
        self._sent: list[Call] | None = None

    def reset(self, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        """Start the environments, and give observations and infos. Only once if persistent."""
        refuse_closed(self)
        if self._resets and self._probe.persistent:
            raise UsageError(
                f"'{self.resources.source.name}' is a persistent world and has been started. "
                "Dead agents are replaced as you step; for new worlds make a new VecEnv."
            )
        seeded = self.config.replace(seed=self.config.seed + self._resets if seed is None else seed)
        self._resets, self._sent = self._resets + 1, None
        obs, *_, infos = self._joined(self._realms.call(VecEnvRealm.reset, seeded))
        return obs, infos

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """One tick: observations, rewards, terminated, truncated and infos.

        Rewards and ends are the old life's, and observations the new one's. A reward includes its
        side's in full. The infos hold `born`, `alive`, `acts`, `life`, `mask`, `side_reward`, the
        environment's numbers, and `final_obs` with one row for each truncated slot.
        """
        self.send(actions)
        return self.recv()

    def send(self, actions: Any) -> None:
        """Start a tick and return at once."""
        refuse_closed(self)
        if not self._resets or self._sent is not None:
            raise UsageError(f"Call {'recv' if self._resets else 'reset'} before sending actions.")
        tables, agents = self._tables(actions), len(self._probe.agents)
        self._sent = []
        for index, one in enumerate(self._ranges):
            rows = slice(one.first_world * agents, (one.first_world + one.worlds) * agents)
            own = {group: take(table, rows) for group, table in tables.items()}
            self._sent += self._realms.start(VecEnvRealm.step, own, to=[index])

    def recv(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Wait for the tick that `send` started. Gives what `step` gives."""
        refuse_closed(self)
        if self._sent is None:
            raise UsageError("Call send before recv.")
        sent, self._sent, self._ticks = self._sent, None, self._ticks + 1
        if self._ticks % (CLEAR_EVERY * self.config.horizon) == 0:
            self.clear_buffers()
        return self._joined(list(self._realms.synchronize(sent).values()))

    def close(self) -> None:
        try:
            if not self.resources.closed:
                self._realms.call(VecEnvRealm.close, tolerate=True)
        finally:
            super().close()

    def viewer_source(self) -> tuple[Any, list[str]]:
        return self._realms.local[0], [team.name for team in self.teams]

    def _tables(self, actions: Any) -> dict[int, Table]:
        """The user's actions by group, checked."""
        probe = self._probe
        if len(probe.groups) == 1:
            return {0: self._table(probe.action_layouts[0], actions, np.ones(self.slots, bool))}
        names = [team.name for team in self.teams]
        if not isinstance(actions, dict) or set(actions) != set(names):
            raise UsageError(f"actions must be a dict with the teams {names}.")
        tables = {group: probe.action_layouts[group].allocate(self.slots) for group in probe.groups}
        for team, group in enumerate(probe.group_of_team):
            own = self.team == team
            given = self._table(probe.action_layouts[team], actions[names[team]], own)
            for key, values in given.items():
                tables[group][key][own] = values[own]
        return tables

    def _table(self, layout: Layout, actions: Any, used: np.ndarray) -> Table:
        given, table = actions if isinstance(actions, dict) else {layout.root: actions}, {}
        if set(given) != (keys := {leaf.key for leaf in layout.leaves}):
            raise UsageError(f"actions must be a dict with the keys {sorted(keys)}.")
        for leaf in layout.leaves:
            values, wanted = np.asarray(given[leaf.key]), (self.slots, *leaf.shape)
            if values.shape != wanted:
                raise UsageError(f"'{leaf.key}' has shape {values.shape}, and must have {wanted}.")
            read = values[used]
            if values.dtype.kind not in "fiub" or not np.isfinite(read).all():
                raise UsageError(f"'{leaf.key}' must hold finite numbers.")
            if (
                leaf.categorical
                and ((read < leaf.low) | (read > leaf.high) | (read % 1 != 0)).any()
            ):
                raise UsageError(f"'{leaf.key}' must be whole, from {leaf.low} to {leaf.high}.")
            table[leaf.key] = values.clip(leaf.low, leaf.high).astype(leaf.dtype)
        return table

    def _joined(self, parts: list[dict[str, Any]]) -> Any:
        """The realms' arrays as what `step` gives."""
        keys = dict.fromkeys(key for arrays in parts for key in arrays["infos"])
        for arrays in parts:
            absent = np.full(len(arrays["reward"]), np.nan, np.float32)
            arrays["infos"] = {key: arrays["infos"].get(key, absent) for key in keys}
        whole = _concatenate(parts)
        for name in "obs", "mask", "final_obs":
            whole[name] = self._for_user(whole[name])
        first = [whole.pop(name) for name in ("obs", "reward", "terminated", "truncated")]
        return *first, whole.pop("infos") | whole

    def _for_user(self, by_group: dict[int, Any]) -> Any:
        for group, table in by_group.items():
            if isinstance(table, dict) and not self._probe.obs_layouts[group].leaves[0].path:
                by_group[group] = table[Layout.root]
        if len(by_group) == 1:
            return by_group[0]
        groups = zip(self.teams, self._probe.group_of_team, strict=True)
        return {team.name: by_group[group] for team, group in groups}


def _concatenate(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: _concatenate([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)
