"""Play an environment at random for a moment, and list all that is wrong with it."""

import contextlib
import re
import time
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from forge.config import Config
from forge.envs.adapter import Adapter
from forge.envs.base import Env
from forge.envs.packing import pack
from forge.envs.sampling import random_actions
from forge.envs.source import EnvSource
from forge.envs.validate import message, problems, shape_problems
from forge.errors import EnvError, UsageError
from forge.spaces import Leaf, Table

AGENTS_PER_FAULT = 3
"""How many agents are named for one and the same fault."""
SAVE_TICK = 7
UNSEEDED = (
    "differs between two copies with the same seed, so runs will not repeat. "
    "Draw only from a generator of the world's own, seeded in reset"
)
UNRESTORED = (
    "differs after set_state, so a resumed run would too. "
    "Have get_state copy all that decides the future, the generator included"
)


def examine(config: Config, ticks: int = 300, seconds: float = 10.0) -> dict[str, Any]:
    """The findings as JSON values. Problems spoil training or resuming; warnings do not."""
    trial = _Trial()
    try:
        with contextlib.ExitStack() as opened:
            source = EnvSource(config)
            made = [opened.enter_context(contextlib.closing(source.make(n))) for n in (2, 1, 1)]
            trial.play(made, ticks, seconds)
    except UsageError as error:
        trial.add("problems", str(error))
    except Exception as error:
        traceback.print_exc()
        trial.add("problems", f"At tick {trial.tick} the environment raised {error!r}.")
    return {
        "ok": not trial.found["problems"],
        **trial.found,
        **trial.facts,
        "ticks": trial.tick,
        "lives_ended": trial.lives_ended,
        "agent_steps_per_s": trial.agent_steps / trial.seconds if trial.seconds > 0 else None,
    }


class _Trial:
    def __init__(self) -> None:
        self.found: dict[str, list[str]] = {"problems": [], "warnings": []}
        self.facts: dict[str, Any] = {"groups": []}
        self.tick = self.agent_steps = self.lives_ended = 0
        self.seconds = 0.0
        self._agents_by_fault: dict[str, set[str]] = {}

    def add(self, kind: str, text: str) -> None:
        """Keep a finding, unless it repeats one but for its tick and its values."""
        agent, _, fault = text.partition(" at tick ")
        fault = re.sub(r"('.*?')|\[[^]]*\]|[-+\d.e]*\d", lambda match: match[1] or "", fault)
        agents = self._agents_by_fault.setdefault(fault, set())
        if agent not in agents and len(agents) < AGENTS_PER_FAULT:
            agents.add(agent)
            self.found[kind].append(text)

    def play(self, made: list[Env], ticks: int, seconds: float) -> None:
        """Play two worlds. The second is shadowed by a same-seed twin and by a restored copy."""
        env, twin, restored = made
        self.env, self.facts = env, _facts(env)
        if isinstance(env, Adapter):
            env.screen = self._screen
        rng, deadline = np.random.default_rng(0), time.monotonic() + seconds
        env.reset(0)
        shadows: dict[Env, tuple[str, str]] = {}
        self._inspect(np.zeros(env.slots, bool), env.life)
        if not self.found["problems"]:
            twin.reset(1)
            shadows[twin] = "warnings", UNSEEDED
        while True:
            if self.tick == SAVE_TICK and env.can_save and not self.found["problems"]:
                restored.reset(2)
                restored.set_state(0, _plain(env.get_state(1)))
                # No get_state can make up for a reset that ignores its seed.
                shadows[restored] = "problems" if twin in shadows else "warnings", UNRESTORED
            for shadow, (kind, fix) in list(shadows.items()):
                just_restored = shadow is restored and self.tick == SAVE_TICK
                if difference := next(_differences(env, shadow, just_restored), None):
                    self.add(kind, message(difference[0], self.tick, f"{difference[1]} {fix}"))
                    del shadows[shadow]
            if self.tick >= ticks or time.monotonic() > deadline or _is_stuck(env):
                break
            actions = self._step(rng)
            if self.found["problems"]:
                shadows.clear()
            for shadow in shadows:
                shadow.step([{k: v[shadow.slots :] for k, v in t.items()} for t in actions])
        self.facts["infos"] = sorted(env.infos)
        self._inspect_state()

    def _step(self, rng: np.random.Generator) -> list[Table]:
        env = self.env
        drawn = {g: random_actions(env.action_layouts[g], env.masks[g], rng) for g in env.groups}
        actions = [drawn[group] for group in env.group_of_team]
        was_alive, old_life = env.alive.copy(), env.life.copy()
        self.tick += 1
        self.agent_steps += int(env.acts.sum())
        started = time.perf_counter()
        try:
            env.step(actions)
        finally:
            self.seconds += time.perf_counter() - started
        self._inspect(was_alive, old_life)
        return actions

    def _inspect(self, was_alive: np.ndarray, old_life: np.ndarray) -> None:
        env = self.env
        for problem in problems(env, self.tick):
            self.add("problems", problem)
        for problem in shape_problems(env, self.tick):
            raise EnvError(problem)
        if isinstance(env, Adapter):
            self.lives_ended += int((env.terminated | env.truncated).sum())
            return
        ended = was_alive & (env.terminated | env.truncated)
        self.lives_ended += int(ended.sum())
        same_life = env.alive & (env.life == old_life)
        self._blame(ended & same_life, "its life ended, but key 'life' did not change")
        vanished = was_alive & ~ended & ~same_life
        self._blame(vanished, "its life is gone without key 'terminated' or 'truncated'")
        for team, group in enumerate(env.group_of_team):
            rows = env.team == team
            for leaf in env.obs_layouts[team].leaves:
                array = env.obs[group][leaf.key]
                if env.obs[team][leaf.key] is not array:
                    self._blame(rows, f"observation key '{leaf.key}' is not its group's array")
                if team == group:
                    outside = _outside(leaf, array).reshape(env.slots, -1).any(1)
                    for slot in np.flatnonzero(outside & env.alive & (env.group == group))[:1]:
                        self._bounds(env.agent_name(slot), leaf, array[slot])

    def _inspect_state(self) -> None:
        try:
            state = self.env.global_state()
        except Exception as error:  # Only a centralised critic needs it.
            self.add("warnings", f"state() raised {error!r}, so critic=state will fail.")
            return
        self.facts["global_state"] = None if state is None else int(np.shape(state)[-1])
        if state is not None and not np.isfinite(state).all():
            self.add("warnings", "state() is NaN or infinite, so critic=state will fail.")

    def _screen(self, agent: Any, team: int, value: Any) -> Any:
        """Look at an observation before it is cast. An unfit one is replaced, to play on."""
        started, layout = time.perf_counter(), self.env.obs_layouts[team]
        stored = value
        for leaf in layout.leaves:
            try:
                array = leaf.take(value)
            except EnvError as error:
                self.add("problems", message(agent, self.tick, f"observation {error}"))
                stored = layout.read(layout.allocate(1), 0)
                continue
            self._bounds(agent, leaf, array)
            fractional = leaf.dtype.kind != "f" and array.dtype.kind == "f" and (array % 1).any()
            if fractional or (array.dtype != leaf.dtype and array.ndim and not leaf.categorical):
                what = f"observation key '{leaf.key}' has dtype {array.dtype}, not {leaf.dtype}"
                what += ", and loses its fractions" if fractional else ""
                self.add("problems" if fractional else "warnings", message(agent, self.tick, what))
        if self.tick:
            self.seconds -= time.perf_counter() - started
        return stored

    def _bounds(self, agent: Any, leaf: Leaf, array: np.ndarray) -> None:
        if (outside := _outside(leaf, array)).any():
            at = int(outside.argmax())
            value, low, high = (float(part.flat[at]) for part in (array, leaf.low, leaf.high))
            what = f"observation key '{leaf.key}' holds {value:g}, outside its bounds"
            self.add("problems", message(agent, self.tick, f"{what} {low:g} to {high:g}"))

    def _blame(self, slots: np.ndarray, what: str) -> None:
        for slot in np.flatnonzero(slots)[:1]:
            self.add("problems", message(self.env.agent_name(slot), self.tick, what))


def _facts(env: Env) -> dict[str, Any]:
    groups = [
        {
            "teams": {
                team.name: len(team.agents)
                for team, its_group in zip(env.teams, env.group_of_team, strict=True)
                if its_group == group
            },
            "observation_space": " ".join(str(env.teams[group].observation_space).split()),
            "action_space": " ".join(str(env.teams[group].action_space).split()),
        }
        for group in env.groups
    ]
    kind = env.games[0].kind if isinstance(env, Adapter) else "array-native"
    return {
        "kind": kind,
        "groups": groups,
        "can_save": env.can_save,
        "why_not_saved": env.why_not_saved,
    }


def _outside(leaf: Leaf, array: np.ndarray) -> np.ndarray:
    """Finite values past a bound, by more than the bound's own rounding."""
    if array.dtype.kind != "f":
        return (array < leaf.low) | (array > leaf.high)
    slack = 1e-6 * np.abs(np.where(np.isfinite(array), array, np.nan))
    return (array + slack < leaf.low) | (array - slack > leaf.high)


def _is_stuck(env: Env) -> bool:
    """Whether someone has no legal move, so that any step would break the environment's rules."""
    return any("allows no choice" in problem for problem in problems(env, 0))


def _plain(state: Any) -> Table:
    if not isinstance(state, dict) or not all(type(v) is np.ndarray for v in state.values()):
        raise EnvError("A forge.Env's get_state must return a dict of numpy arrays.")
    pack(state)  # Refuses arrays that are not numeric.
    return state


def _differences(env: Env, shadow: Env, just_restored: bool) -> Iterator[tuple[str, str]]:
    """(agent, key) wherever the second world of `env` differs from the only one of `shadow`."""
    names = ["alive", "acts", *([] if just_restored else ["reward", "terminated", "truncated"])]
    everyone = np.ones(shadow.slots, bool)
    pairs = [(f"key '{n}'", getattr(env, n), getattr(shadow, n), everyone) for n in names]
    for group in env.groups:
        read = shadow.acts & (shadow.group == group)
        for key, array in env.obs[group].items():
            pairs.append((f"observation key '{key}'", array, shadow.obs[group][key], read))
        pairs.append(("key 'action_mask'", env.masks[group], shadow.masks[group], read))
    for key, ours, theirs, read in pairs:
        differs = (ours[shadow.slots :] != theirs).any(tuple(range(1, theirs.ndim))) & read
        if differs.any():
            yield env.agent_name(shadow.slots + int(differs.argmax())), key
