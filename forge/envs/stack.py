"""Several array-native environments of one world each, as one `Env`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forge.envs.base import (
    SLOT_ARRAYS,
    Drawing,
    Env,
    forget_last_pay,
    own_action_names,
    own_scene,
    shape_problems,
)
from forge.envs.scenes.scene import Scene
from forge.errors import EnvError
from forge.spaces import Table


class Stack(Env):
    """Steps each part in turn and copies its rows."""

    def __init__(self, parts: Sequence[Env]) -> None:
        super().__init__(parts[0].teams, len(parts), parts[0].declared_sides)
        self.envs = list(parts)
        self.persistent = parts[0].persistent
        size = len(self.agents)
        self._rows = [slice(start, start + size) for start in range(0, self.slots, size)]
        self._tick, self.has_masks = 0, False

    def reset(self, seed: int) -> None:
        self._tick = 0
        for world, part in enumerate(self.envs):
            part.reset(seed + world)
            self._gather(world)

    def step(self, actions: Sequence[Table]) -> None:
        self._tick += 1
        for world, (part, own) in enumerate(zip(self.envs, self.shares(actions), strict=True)):
            forget_last_pay(part)
            part.step(own)
            self._gather(world)

    def shares(self, actions: Sequence[Table]) -> list[list[Table]]:
        """Each part's rows of the actions."""
        return [
            [{k: v[rows] for k, v in table.items()} for table in actions] for rows in self._rows
        ]

    def close(self) -> None:
        for part in self.envs:
            part.close()

    def get_state(self, world: int) -> Table:
        return self.envs[world].get_state(0)

    def set_state(self, world: int, state: Table) -> None:
        self.envs[world].set_state(0, state)
        self._gather(world)

    @property
    def why_not_saved(self) -> str | None:
        return self.envs[0].why_not_saved

    @property
    def can_save(self) -> bool:
        return self.envs[0].can_save

    def global_state(self) -> np.ndarray | None:
        return _joined([part.global_state() for part in self.envs])

    def final_global_state(self) -> np.ndarray | None:
        return _joined([part.final_global_state() for part in self.envs])

    def render(self, world: int = 0) -> np.ndarray | None:
        return self.envs[world].render(0)

    def scene(self, world: int = 0) -> Scene | None:
        return own_scene(self.envs[world], 0)

    def keep_endings(self, keep: bool) -> None:
        self.envs[0].keep_endings(keep)

    def take_ending(self) -> Drawing:
        return self.envs[0].take_ending()

    def action_names(self, slot: int) -> Any:
        world, own_slot = divmod(slot, len(self.agents))
        return own_action_names(self.envs[world], own_slot)

    def call(self, method: str, /, *args: object, **kwargs: object) -> list[object]:
        return [result for part in self.envs for result in part.call(method, *args, **kwargs)]

    def agent_name(self, slot: int) -> str:
        world, own_slot = divmod(slot, len(self.agents))
        return self.envs[world].agent_name(own_slot)

    def _gather(self, world: int) -> None:
        part, rows = self.envs[world], self._rows[world]
        # Checked first, because the copies below would broadcast a wrong shape.
        for problem in shape_problems(part, self._tick):
            raise EnvError(problem)
        self.has_masks |= part.has_masks
        for name in SLOT_ARRAYS:
            getattr(self, name)[rows] = getattr(part, name)
        for group in self.groups:
            self.masks[group][rows] = part.masks[group]
            for key in self.obs[group]:
                self.obs[group][key][rows] = part.obs[group][key]
                self.final_obs[group][key][rows] = part.final_obs[group][key]
        for name in part.infos:
            if name not in self.infos:
                self.infos[name] = np.full(self.slots, np.nan, np.float32)
        for name, array in self.infos.items():
            array[rows] = part.infos.get(name, np.nan)


def _joined(states: list) -> np.ndarray | None:
    return None if states[0] is None else np.concatenate(states)


def first_part(env: Env) -> Env:
    """The user's own object: the first, if several stand side by side."""
    return env.envs[0] if isinstance(env, Stack) else env
