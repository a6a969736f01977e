"""Worlds with a process each."""

import contextlib
import operator
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forge.envs.base import SLOT_ARRAYS, Drawing, Env, forget_last_pay, own_action_names, own_scene
from forge.envs.processes.child import Child, close_all
from forge.envs.scenes.scene import Scene
from forge.envs.stack import Stack
from forge.spaces import Table

_MIRRORED = (*SLOT_ARRAYS, "infos", "obs", "masks", "has_masks")


class Isolated(Stack):
    """Worlds in child processes, which start and step at the same time."""

    def __init__(self, make: Callable[[], Env], worlds: int, timeout: float) -> None:
        self._children: list[Child] = []
        with contextlib.ExitStack() as started:
            started.callback(self.close)
            for _ in range(worlds):
                self._children.append(Child(make, timeout, self._children))
            facts = operator.attrgetter("teams", "declared_sides", "persistent", "why_not_saved")
            self._mirrors = [_Mirror(child, *child.ask_twice(facts)) for child in self._children]
            started.pop_all()
        super().__init__(self._mirrors)

    def close(self) -> None:
        close_all(self._children)

    def step(self, actions: Sequence[Table]) -> None:
        for mirror, own in zip(self._mirrors, self.shares(actions), strict=True):
            mirror.child.send(_step, own)
        super().step(actions)


class _Mirror(Env):
    """Copies of the arrays of one world in another process."""

    def __init__(
        self, child: Child, teams: Any, sides: Any, persistent: bool, why_not_saved: Any
    ) -> None:
        super().__init__(teams, sides=sides)
        self.child, self.persistent, self._why_not_saved = child, persistent, why_not_saved
        self._names, self._has_calls = self.agents, False

    def reset(self, seed: int) -> None:
        # A new process would lack what those calls have set.
        ask = self.child.ask if self._has_calls else self.child.ask_twice
        vars(self).update(ask(_reset, seed))

    def step(self, actions: Sequence[Table]) -> None:
        """Take the result of the step that `Isolated` has sent."""
        vars(self).update(self.child.receive())

    def get_state(self, world: int) -> Table:
        return self._call("get_state", world)

    def set_state(self, world: int, state: Table) -> None:
        self._call("set_state", world, state)
        vars(self).update(self.child.ask(_arrays))

    @property
    def why_not_saved(self) -> str | None:
        return self._why_not_saved

    def global_state(self) -> np.ndarray | None:
        return self._call("global_state")

    def final_global_state(self) -> np.ndarray | None:
        return self._call("final_global_state")

    def render(self, world: int = 0) -> np.ndarray | None:
        return self._call("render", world)

    def scene(self, world: int = 0) -> Scene | None:
        return self.child.ask(own_scene, world)

    def keep_endings(self, keep: bool) -> None:
        self._call("keep_endings", keep)

    def take_ending(self) -> Drawing:
        return self._call("take_ending")

    def action_names(self, slot: int) -> Any:
        return self.child.ask(own_action_names, slot)

    def call(self, method: str, /, *args: object, **kwargs: object) -> list[object]:
        self._has_calls = True
        return self._call("call", method, *args, **kwargs)

    def agent_name(self, slot: int) -> str:
        return self._names[slot]

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.child.ask(operator.methodcaller(name, *args, **kwargs))


def _reset(env: Env, seed: int) -> dict[str, Any]:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    env.reset(seed)
    return _arrays(env)


def _step(env: Env, actions: Sequence[Table]) -> dict[str, Any]:
    forget_last_pay(env)
    env.step(actions)
    return _arrays(env)


def _arrays(env: Env) -> dict[str, Any]:
    names = [*_MIRRORED, *(["final_obs"] if np.any(env.truncated) else [])]
    arrays = {name: getattr(env, name) for name in names}
    return arrays | {"_names": [env.agent_name(slot) for slot in range(env.slots)]}
