"""Workers that each hold a copy of an environment, and step batches of saved states."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVarTuple

import numpy as np

from forge.cluster import Ascend, Cluster
from forge.cluster.closing import Closing
from forge.config import Config
from forge.errors import UsageError
from forge.search.recipe import Recipe
from forge.search.settings import WORKERS, open_cluster
from forge.search.simulator import Simulator, State, Step, checked

Args = TypeVarTuple("Args")


class Steps(NamedTuple):
    """The results of `Pool.step_batch`, in the order of its actions.

    Each item has its entry in `states`, `observations`, `rewards`, `terminated`, `truncated`,
    `infos` and `ticks`. The observation at an end is the life's last, never a newborn's. Where an
    environment gives none for a termination, it is the one before.
    """

    states: list[State] | None
    observations: list[Any]
    rewards: np.ndarray
    """float64 [items], or [items, agents] where all agents are played."""
    terminated: np.ndarray
    truncated: np.ndarray
    infos: list[dict[str, Any]]
    ticks: np.ndarray
    """How often each action was played: fewer than `dt` after an end."""


class Pool(Closing):
    """Copies of an environment that step from saved states, in parallel.

    `env` is any form that a config takes, or a Config, and other keywords are config fields. `ray`
    is local, default or remote, and None uses Ray only for more than one worker.

    With several agents, an action is a list or a dict with one for each of `agents`, and the end is
    the episode's. With `others` (random, forager or a RUN), an action steers one `agent` until its
    life ends, and they play the rest. An action of None then leaves the move to them.

    A state from a pool with another environment, keywords or players is refused. Settings hidden
    inside a function escape that check, so pass them as `env_kwargs`.
    """

    def __init__(
        self,
        env: Any = None,
        workers: int = 1,
        ray: str | None = None,
        *,
        others: str | os.PathLike[str] | None = None,
        agent: int | str | None = None,
        **fields: Any,
    ) -> None:
        self.workers, self.ray = WORKERS.read("workers", workers), ray
        if isinstance(env, Config):
            config = env.replace(**fields)
        else:
            config = Config(**fields) if env is None else Config(env=env, **fields)
        with Cluster("local", config.threads):
            self.recipe = recipe = Recipe(config, others, agent)
        self.agents = recipe.agents
        self.action_space = recipe.actions.space
        """The steered agent's, or the first agent's."""
        self._cluster = open_cluster(ray, self.workers, recipe.config)
        try:
            self._copies = Ascend(self._cluster, recipe.build, [()] * self.workers)
            self.reset(recipe.config.seed)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._cluster.close()

    def reset(self, seed: int = 0) -> State:
        """Begin an episode in every copy, and make its start the current state."""
        seed = Config.fields["seed"].read("seed", seed)
        self._state = self._copies.call(Simulator.reset, seed)[0]
        return self._state

    def get_state(self) -> State:
        """The current state, which only `reset`, `step`, `set_state` and `sync_states` change."""
        return self._state

    def set_state(self, state: State) -> None:
        """Make `state` the current state."""
        self._copies.call(Simulator.restore, checked(state, self.recipe.identity), to=[0])
        self._state = state

    def sync_states(self, state: State | None = None) -> None:
        """Put every copy in one state, by default the current one, for `call` to look at."""
        state = self._state if state is None else checked(state, self.recipe.identity)
        self._copies.call(Simulator.restore, state)
        self._state = state

    def step(self, action: Any, dt: int = 1) -> Step:
        """Play one action from the current state, and move the current state on."""
        (step,) = self.steps(True, [action], None, dt)
        self._state = checked(step.state, self.recipe.identity)
        return step

    def step_batch(
        self,
        actions: Sequence[Any],
        states: Sequence[State] | State | None = None,
        dt: int | Sequence[int] = 1,
        return_state: bool = True,
    ) -> Steps:
        """Play each action `dt` times from its state, or until an end. An ended state stays."""
        steps = self.steps(return_state, actions, states, dt)
        columns: list[Any] = [[step[i] for step in steps] for i in range(len(Step._fields))]
        after, observations, rewards, terminated, truncated, infos, ticks = columns
        shape = (len(steps),) if self.recipe.slot is not None else (len(steps), len(self.agents))
        return Steps(
            after if return_state else None,
            observations,
            np.array(rewards, float).reshape(shape),
            np.array(terminated, bool),
            np.array(truncated, bool),
            infos,
            np.array(ticks, int),
        )

    def call(self, method: str, /, *batches: Any, **keywords: Any) -> Any:
        """Call the environment's method on chunks of the batches, and merge what comes back.

        Keywords go whole to every call. With no batches it lists every copy's answer.
        """
        return self.map(method, *batches, **keywords)

    def map(self, function: Callable[..., Any] | str, /, *batches: Any, **keywords: Any) -> Any:
        """As `call`, with a function in place of the method."""
        if not batches:
            return self._copies.call(Simulator.apply, function, keywords, ())
        if len(sizes := {_length("Each batch", batch) for batch in batches}) > 1:
            raise UsageError(f"The batches must be equally long, not {sorted(sizes)}.")
        chunks = [[batch[part] for batch in batches] for part in self._split(sizes.pop())]
        each = [(function, keywords, chunk) for chunk in chunks]
        return _merge(self._call_first(Simulator.apply, each))

    def steps(self, return_state: bool, actions: Any, states: Any, dt: Any) -> list[Step]:
        """As `step_batch`, with a `Step` for each action."""
        count = _length("actions", actions)
        if states is None or isinstance(states, State):
            states = [states or self._state] * count
        repeats = np.asarray(dt)
        if repeats.size and (repeats.dtype.kind not in "iu" or repeats.min() < 1):
            raise UsageError(f"dt must be whole numbers of at least 1, not {dt!r}.")
        if _length("states", states) != count or repeats.shape not in ((), (count,)):
            raise UsageError(
                f"{count} actions need as many states and one dt or as many, "
                f"not {len(states)} and {repeats.size}."
            )
        times = np.broadcast_to(repeats, count).tolist()
        states = [checked(state, self.recipe.identity) for state in states]
        actions = list(actions)
        each = [(return_state, actions[at], states[at], times[at]) for at in self._split(count)]
        return _merge(self._call_first(Simulator.steps, each))

    def _call_first(
        self, method: Callable[[Simulator, *Args], Any], each: list[tuple[*Args]]
    ) -> list:
        """As `Ascend.call_each`, but there may be fewer chunks than workers."""
        calls = [self._copies.start(method, *own, to=[i])[0] for i, own in enumerate(each)]
        return list(self._copies.synchronize(calls).values())

    def _split(self, count: int) -> list[slice]:
        """Near-equal chunks, for the first workers. Only an empty batch gives an empty one."""
        parts = max(1, min(self.workers, count))
        edges = [count * part // parts for part in range(parts + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]


def _length(name: str, batch: Any) -> int:
    if not isinstance(batch, Sequence | np.ndarray) or getattr(batch, "shape", None) == ():
        raise UsageError(f"{name} must be a list or an array, not a {type(batch).__name__}.")
    return len(batch)


def _merge(parts: list[Any]) -> Any:
    """Join arrays and lists end to end, also inside dicts and tuples. List anything else."""
    first = parts[0]
    if isinstance(first, Mapping):
        if any(part.keys() != first.keys() for part in parts):
            raise UsageError("The chunks gave dicts with different keys, which cannot be merged.")
        return {key: _merge([part[key] for part in parts]) for key in first}
    if isinstance(first, tuple):
        return tuple(_merge(list(column)) for column in zip(*parts, strict=True))
    if isinstance(first, list):
        return [item for part in parts for item in part]
    return np.concatenate(parts) if np.ndim(first) else parts
