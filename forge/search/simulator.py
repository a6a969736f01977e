"""One copy of an environment that steps from any saved state, and never restarts by itself."""

import copy
import pickle
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from forge.envs.adapters import snapshots
from forge.envs.adapters.actions import with_discrete_actions
from forge.envs.adapters.adapter import Adapter
from forge.envs.base import Env
from forge.envs.masks import flat_mask, split_observation
from forge.errors import EnvError, UsageError
from forge.spaces import ActionLayout


@dataclass(frozen=True, eq=False)
class State:
    """A saved moment of an environment, with its `observation`, `terminated` and `truncated`.

    Stepping from it leaves it as it is.
    """

    _identity: str
    """Which environment it belongs to."""
    _data: bytes = field(repr=False)
    observation: Any = field(repr=False)
    mask: Any = field(repr=False)
    """The legal choices, bool [logits]; by name where all agents are played."""
    terminated: bool = False
    truncated: bool = False

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


def checked(state: Any, identity: str) -> State:
    """`state`, or a UsageError unless it belongs to the environment with this identity."""
    if not isinstance(state, State):
        raise UsageError(f"A state must come from a Pool. This is a {type(state).__name__}.")
    if state._identity != identity:
        raise UsageError(
            f"The state comes from another environment: {state._identity}, not {identity}."
        )
    return state


class Step(NamedTuple):
    """The result of one action, played up to `dt` times."""

    state: State | None
    observation: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    ticks: int


class Simulator(ABC):
    """Repeats actions from saved states, and stops at ends. A subclass plays the environment."""

    def __init__(self, env: Env, name: str, slot: int | None) -> None:
        """`slot` is the one agent that actions are for, or None for all of them."""
        self.env, self.slot = env, slot
        layouts = [layout.description for layout in env.obs_layouts + env.action_layouts]
        self.identity = f"{name} #{zlib.crc32(repr((env.agents, layouts)).encode()):08x}"

    @abstractmethod
    def start(self, seed: int) -> None:
        """Begin an episode."""

    @abstractmethod
    def advance(self, action: Any) -> tuple[Any, bool, bool, dict[str, Any]]:
        """Play one action. Gives the reward, terminated, truncated and the info."""

    @abstractmethod
    def look(self) -> tuple[Any, Any]:
        """Copies of the observation and the mask."""

    @abstractmethod
    def save(self) -> Any:
        """The world's state. It may share the environment's arrays."""

    @abstractmethod
    def load(self, saved: Any) -> None:
        """Put back what `save` gave."""

    def reset(self, seed: int) -> State:
        self.start(seed)
        return self._state()

    def _state(self, terminated: bool = False, truncated: bool = False) -> State:
        saved = self.save()
        try:
            data = pickle.dumps(saved)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise EnvError(f"get_state() gave something that cannot be copied: {error}") from None
        return State(self.identity, data, *self.look(), terminated, truncated)

    def restore(self, state: State) -> None:
        self.load(pickle.loads(state._data))

    def step(self, action: Any, state: State, dt: int = 1, return_state: bool = True) -> Step:
        total: Any = 0.0 if self.slot is not None else np.zeros(self.env.slots)
        if state.ended:
            kept = state if return_state else None
            return Step(kept, state.observation, total, state.terminated, state.truncated, {}, 0)
        self.restore(state)
        ticks, terminated, truncated = 0, False, False
        while ticks < dt and not (terminated or truncated):
            reward, terminated, truncated, info = self.advance(action)
            total, ticks = total + reward, ticks + 1
        after = self._state(terminated, truncated) if return_state else None
        observation = after.observation if after else self.look()[0]
        return Step(after, observation, total, terminated, truncated, info, ticks)

    def steps(
        self, return_state: bool, actions: Sequence[Any], states: Sequence[State], dt: Sequence[int]
    ) -> list[Step]:
        """`step` for each item."""
        return [self.step(*item, return_state) for item in zip(actions, states, dt, strict=True)]

    def apply(self, function: str | Callable[..., Any], keywords: dict, chunks: Sequence) -> Any:
        """Call a function, or the environment's method of that name."""
        if not isinstance(function, str):
            return function(*chunks, **keywords)
        (result,) = self.env.call(function, *chunks, **keywords)
        return copy.deepcopy(result)  # in local mode it could be the environment's own array


class GymSimulator(Simulator):
    """Steps a Gymnasium environment itself, so its observations, rewards and infos stay its own."""

    def __init__(self, env: Adapter, name: str) -> None:
        self._gym, self._layout = env.envs[0], env.action_layouts[0]
        if spec := self._gym.spec:
            name += f" ({spec.id}, limit {spec.max_episode_steps})"
        super().__init__(env, name, 0)

    def start(self, seed: int) -> None:
        self._observation, self._info = self._gym.reset(seed=seed)

    def advance(self, action: Any) -> tuple[Any, bool, bool, dict[str, Any]]:
        result = self._gym.step(with_discrete_actions(fitted(self._layout, action)))
        self._observation, reward, terminated, truncated, info = result
        self._info = copy.deepcopy(info) if info else {}
        return float(np.asarray(reward).item()), bool(terminated), bool(truncated), self._info

    def look(self) -> tuple[Any, Any]:
        _, mask = split_observation(self._observation, self._info)
        legal = np.ones(self._layout.logits) if mask is None else flat_mask(self._layout, mask)
        return copy.deepcopy(self._observation), legal != 0

    def save(self) -> Any:
        return snapshots.capture(self._gym)

    def load(self, saved: Any) -> None:
        snapshots.restore(self._gym, saved)


def fitted(layout: ActionLayout, action: Any) -> Any:
    """An action as a fresh value of its space, from lists or other number types if need be."""
    first = layout.leaves[0]
    is_plain = type(action) is int and first.categorical and not (first.path or first.shape)
    if is_plain and int(first.low) <= action <= int(first.high):
        return action
    table = layout.allocate(1)
    try:
        for leaf in layout.leaves:
            value = leaf.take(action)
            if not np.isfinite(value).all() or (leaf.categorical and (value % 1).any()):
                raise EnvError(f"key '{leaf.key}' is {value}")
            table[leaf.key][0] = value
    except EnvError as error:
        raise UsageError(f"The action {action!r} does not fit {layout.space}: {error}.") from None
    # Rounding it to the space's float32 would change what the environment computes.
    if isinstance(action, np.ndarray) and action.shape == first.shape and first.dtype.kind == "f":
        return action.copy()
    return layout.read(table, 0)


def same(one: Any, other: Any) -> bool:
    """Whether two nested values are equal, number for number."""
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, tuple | list):
        return len(one) == len(other) and all(map(same, one, other))
    return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f")
