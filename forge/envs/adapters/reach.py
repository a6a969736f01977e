"""Reach through a wrapped environment's layers for its methods, masks, picture and state()."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from forge.errors import EnvError, suggest
from forge.spaces import as_array

MASK_NAMES = ("action_masks", "get_avail_actions")
"""As sb3-contrib and EPyMARL call it."""


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the environment itself."""
    found = [env]
    while getattr(env, "unwrapped", env) is not env:
        env = vars(env).get("env", vars(env).get("aec_env", env.unwrapped))
        found.append(env)
    return found


def core(env: Any) -> Any:
    """The environment inside all wrappers."""
    return layers(env)[-1]


def method(env: Any, name: str) -> Callable[..., Any]:
    """The outermost method of that name. An EnvError names the nearest if there is none."""
    if found := find(env, name):
        return found
    inner = core(env)
    public = [known for known in dir(type(inner)) if not known.startswith("_")]
    raise EnvError(f"{type(inner).__name__} has no method '{name}'.{suggest(name, public)}")


def find(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost method of that name, or None."""
    # PettingZoo's wrappers forward state() even to a game whose `state` is a plain attribute.
    *wrappers, inner = layers(env)
    if name == "state":
        wrappers = [w for w in wrappers if not type(w).__module__.startswith("pettingzoo.")]
    found = (getattr(layer, name, None) for layer in (*wrappers, inner))
    method = next(filter(callable, found), None)
    is_stub = name == "state" and getattr(method, "__module__", "") == "pettingzoo.utils.env"
    return None if is_stub else method


def mask_source(env: Any) -> Callable[..., Any] | None:
    """The function that gives the legal actions of an environment that has been reset, or None.

    That is its method, or a reader of its property or attribute.
    """
    for name in MASK_NAMES:
        for layer in layers(env):
            # A property's own AttributeError must not pass for its absence.
            if inspect.getattr_static(layer, name, layer) is layer and not hasattr(layer, name):
                continue
            if callable(found := getattr(layer, name)):
                return found
            if not isinstance(found, bool):  # which is a switch of the game's
                return lambda: getattr(layer, name)
    return None


def metadata(env: Any, key: str) -> Any:
    """One entry of an environment's `metadata`, or None."""
    entries = getattr(env, "metadata", None)
    return entries.get(key) if isinstance(entries, Mapping) else None


def action_names(env: Any) -> Any:
    """The names in its metadata, or those that it gives as Atari's games do, or None."""
    meanings = find(env, "get_action_meanings")
    return metadata(env, "action_names") or (meanings and meanings())


def picture(env: Any, row: int | None = None) -> np.ndarray | None:
    """uint8 [height, width, 3], or None from an environment that was not made to draw arrays.

    A vector environment may draw one for each `row`.
    """
    if all(getattr(layer, "render_mode", None) != "rgb_array" for layer in layers(env)):
        return None
    drawn = env.render()
    return as_picture(drawn[row] if row is not None and isinstance(drawn, list | tuple) else drawn)


def as_picture(drawn: Any) -> np.ndarray | None:
    """What `render` gave as uint8 [height, width, 3], or None if it is no picture."""
    frame = np.asarray(drawn)
    if frame.ndim not in (2, 3):
        return None
    frame = np.atleast_3d(frame)
    frame = frame[..., [0, 1, 2] if frame.shape[2] >= 3 else [0, 0, 0]]
    if frame.dtype.kind in "bf" and frame.max() <= 1:
        frame = np.rint(255 * frame)  # a plain cast would leave it black
    return np.array(frame, np.uint8, order="C")


class GlobalStates:
    """Each world's `state()`. It can be costly, so it is computed only once it has been wanted."""

    def __init__(self, methods: Sequence[Callable[..., Any] | None]) -> None:
        self._methods = methods
        self._wanted = False
        self._current: np.ndarray | None = None
        self._finals: dict[int, np.ndarray] = {}

    def forget(self) -> None:
        """Call this whenever the worlds change."""
        self._current = None
        self._finals.clear()

    def keep_final(self, world: int) -> None:
        """Call this before a world restarts."""
        if self._wanted:
            self._finals[world] = self._read(world)

    def current(self) -> np.ndarray | None:
        """float32 [worlds, size], or None without a `state()`."""
        if self._current is None:
            try:
                rows = [self._read(world) for world in range(len(self._methods))]
            except NotImplementedError:
                return None
            if len(sizes := {row.size for row in rows}) > 1:
                raise EnvError(f"state() must keep one size, but has {sorted(sizes)}.")
            self._current, self._wanted = np.stack(rows), True
        return self._current

    def final(self) -> np.ndarray | None:
        """As `current`, but from before this tick's restarts."""
        states = self.current()
        if states is not None and self._finals:
            states = states.copy()
            for world, state in self._finals.items():
                if state.size == states.shape[1]:
                    states[world] = state
        return states

    def _read(self, world: int) -> np.ndarray:
        read = self._methods[world]
        if read is None or (state := read()) is None:
            raise NotImplementedError
        return _flatten(state)


def _flatten(state: Any) -> np.ndarray:
    if isinstance(state, Mapping):
        state = [state[key] for key in sorted(state, key=str)]
    if isinstance(state, list | tuple):
        return np.concatenate([_flatten(part) for part in state])
    return as_array(state).astype(np.float32).ravel()
