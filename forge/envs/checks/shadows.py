"""Whether a world repeats itself: from its seed, and from a saved state."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from forge.envs.adapters.packing import pack
from forge.envs.base import Env, message
from forge.envs.processes.sharing import kept_generators
from forge.errors import EnvError
from forge.spaces import Table

SAVE_TICK = 7
UNSEEDED = (
    "differs between two copies with the same seed, one alone and one in a batch, so results "
    "may not repeat. Draw only from a generator of the world's own, seeded in reset"
)
UNRESTORED = (
    "differs after set_state, so a resumed run would too. "
    "Have get_state copy all that decides the future, the generator included"
)


class Shadows:
    """Follows the last world of `env` with a twin from its seed, and a copy from its state.

    `blame` gets a restored copy that strays where the twin does not, and `warn` all else.
    """

    def __init__(
        self,
        env: Env,
        make: Callable[[], Env],
        warn: Callable[[str], None],
        blame: Callable[[str], None],
    ) -> None:
        self._env, self._make, self._warn, self._blame = env, make, warn, blame
        self._world, self._tick = env.worlds - 1, 0
        self._rows = slice(self._world * len(env.agents), env.slots)
        self._opened: list[Env] = []
        self._following: dict[Env, str] = {}
        """Each shadow that has kept up so far, and what it means if it differs."""

    @kept_generators()
    def reset(self, seed: int) -> None:
        """Call it after the reset of `env`."""
        self._following[self._new(seed + self._world)] = UNSEEDED
        self._compare(after_step=False)

    def before_step(self, actions: Sequence[Table]) -> Callable[[], None]:
        """Gives what to call after the step of `env`, which may edit its actions."""
        return functools.partial(self._step, _copy(actions, self._rows))

    def close(self) -> None:
        self._following = {}
        while self._opened:
            self._opened.pop().close()

    def _new(self, seed: int) -> Env:
        self._opened.append(shadow := self._make())
        shadow.reset(seed)
        return shadow

    @kept_generators()
    def _step(self, actions: list[Table]) -> None:
        self._tick += 1
        raised: dict[Env, Exception] = {}
        for shadow in list(self._following):
            try:
                shadow.step(_copy(actions, slice(None)))
            except Exception as error:  # where the world itself did not
                raised[shadow] = error
        self._compare(after_step=True, raised=raised)
        # No get_state can make up for a world that does not repeat itself.
        if self._tick == SAVE_TICK and self._env.can_save and self._following:
            self._restore_a_copy()
            self._compare(after_step=False)

    def _restore_a_copy(self) -> None:
        try:
            state = self._env.get_state(self._world)
            if not isinstance(state, dict) or {*map(type, state.values())} - {np.ndarray}:
                raise EnvError("A forge.Env's get_state must return a dict of numpy arrays.")
            pack(state)  # Refuses arrays that are not numeric.
            (restored := self._new(self._world + 1)).set_state(0, state)
        except Exception as error:  # Training does without it.
            return self._warn(f"Saving a world raised {error!r}, so resuming is inexact.")
        self._following[restored] = UNRESTORED

    def _compare(self, after_step: bool, raised: Mapping[Env, Exception] = {}) -> None:
        for shadow, meaning in list(self._following.items()):
            found = _differences(self._env, self._rows, shadow, after_step)
            if shadow in raised:
                agent = self._env.agent_name(self._rows.start)
                found = iter([(agent, f"a copy's step raised {raised[shadow]!r}, so the world")])
            for agent, key in found:
                del self._following[shadow]
                report = self._blame if UNSEEDED in self._following.values() else self._warn
                report(message(agent, self._tick, f"{key} {meaning}"))
                break


def _copy(actions: Sequence[Table], rows: slice) -> list[Table]:
    return [{key: array[rows].copy() for key, array in table.items()} for table in actions]


def _differences(env: Env, rows: slice, shadow: Env, stepped: bool) -> Iterator[tuple[str, str]]:
    """(agent, key) wherever some rows of `env` differ from the only world of `shadow`."""
    names = ["alive", "acts", *(["reward", "terminated", "truncated"] if stepped else [])]
    pairs = [(f"key '{n}'", getattr(env, n), getattr(shadow, n), True) for n in names]
    for group in env.groups:
        read = shadow.acts & (shadow.group == group)
        for key, array in env.obs[group].items():
            pairs.append((f"observation key '{key}'", array, shadow.obs[group][key], read))
        pairs.append(("key 'action_mask'", env.masks[group], shadow.masks[group], read))
    for key, ours, theirs, read in pairs:
        if ours[rows].tobytes() != theirs.tobytes():
            differs = (ours[rows] != theirs).reshape(len(theirs), -1).any(1) & read
            if differs.any():
                yield env.agent_name(rows.start + int(differs.argmax())), key
