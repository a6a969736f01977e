"""A call on a disciple, and the disciple that lives in the caller's own process."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from forge import generators
from forge.errors import ForgeError

Add = Callable[[list[Any]], Any]


class Lost(ForgeError):
    """A worker died, or stayed silent for longer than its timeout.

    Construction gets 180 s more, and the first call of each method 60 s, for imports and compiling.
    """


@dataclass(eq=False)
class Call:
    """One method call on disciple `index`. `Ascend.synchronize` gives its result."""

    index: int
    method: str
    disciple: Any = field(repr=False)
    done: bool = False
    value: Any = field(default=None, repr=False)
    error: BaseException | None = None
    order: int = field(default_factory=count().__next__)

    def finish(self, value: Any = None, error: BaseException | None = None) -> None:
        self.done, self.value, self.error = True, value, error


class LocalDisciple:
    """Runs each call at once, under generators of its own if it has a seed."""

    def __init__(
        self, index: int, factory: Callable[..., Any], arguments: tuple, seed: int | None
    ) -> None:
        self.index = index
        self._generators = None
        if seed is not None:
            with generators.seeded(seed):
                self._generators = generators.snapshot()
        # As in an actor, a constructor's error surfaces with the first call.
        built = self._run("__init__", lambda: factory(*arguments))
        self.target, self.broken = built.value, built.error

    def call(self, method: str, shared: tuple, own: tuple, hold: bool) -> Call:
        if self.broken is not None:
            return Call(self.index, method, self, done=True, error=self.broken)
        return self._run(method, lambda: getattr(self.target, method)(*shared, *own))

    def add(self, add: Add, held: list[Any], hold: bool) -> Call:
        return self._run("add", lambda: add(held))

    def pid(self) -> Call:
        return self._run("pid", os.getpid)

    def kill(self, reason: str) -> None:
        self.target, self.broken = None, Lost(f"Worker {self.index} {reason}.")

    def _run(self, method: str, work: Callable[[], Any]) -> Call:
        call = Call(self.index, method, self)
        outer = None
        if self._generators is not None:
            outer = generators.snapshot()
            generators.restore(self._generators)
        try:
            call.finish(work())
        except Exception as error:
            call.finish(error=error)
        finally:
            if outer is not None:
                self._generators = generators.snapshot()
                generators.restore(outer)
        return call


class LocalGroup:
    """Ascend's disciples in local mode. `actors.ActorGroup` does the same on Ray."""

    def __init__(self, factory: Callable[..., Any]) -> None:
        self._factory = factory

    def start(self, index: int, arguments: tuple, seed: int | None) -> LocalDisciple:
        return LocalDisciple(index, self._factory, arguments, seed)

    def share(self, args: tuple) -> tuple:
        return args

    def collect(self) -> None:
        """Nothing to do: a local call ends as it is made."""

    def wait(self) -> None:
        raise ValueError("These calls belong to another Ascend.")
