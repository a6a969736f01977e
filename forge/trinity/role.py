"""What the roles share: a `state` that is saved, and a `log` that becomes metrics."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from forge.algorithms.base import Algorithm
from forge.cluster.timing import take_times
from forge.config import Config
from forge.errors import UsageError
from forge.kernels.guard import can_compile
from forge.models.model import Model
from forge.populations.coalitions import coalitions_of
from forge.populations.players import Player
from forge.runs import trees
from forge.trinity.messages import Figures

_RESERVED = {
    "update",
    "agent_steps",
    "env_steps",
    "seconds",
    "agent_steps_per_s",
    "score",
    "lifetime",
    "return",
    "deaths",
    "restarts",
    "populations",
}


class Role:
    """The base of the roles, which each have the run's `config`, a saved `state` and a `log`.

    What they log is averaged over the update and over processes. After a change of layout, a God or
    Sword gets the `state` of the one that had its first world. A Sword that overrides `act` has the
    first Sword's `state` outside training too, where the other roles start empty.
    """

    for_subclasses: ClassVar[tuple[str, ...]] = "config", "state", "log"
    """The names that a user's subclass may define or assign. Each role adds its own.

    Start-up refuses a subclass that takes any other name that the role uses.
    """

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        """For a subclass's tensors, arrays and JSON values, which are saved and resumed."""
        self._logged: dict[tuple[int | None, str], list[Any]] = {}

    def log(self, name: str, value: object, population: int | None = None) -> None:
        """Report a number or a scalar tensor as the metric `name`."""
        if name in _RESERVED:
            raise UsageError(f"'{name}' is one of Forge's own metrics. Log it by another name.")
        if isinstance(value, Tensor) and not can_compile(value):  # reading it would mean waiting
            value = value.detach().reshape(()).clone()
        elif hasattr(value, "item"):
            value = value.item()
        self._logged.setdefault((population, name), []).append(value)


def overrides(owner: object, hook: Callable[..., Any]) -> bool:
    """Whether a class, or an instance, has its own version of a hook, such as `Sword.act`."""
    own = getattr(owner, hook.__name__)
    return getattr(own, "__func__", own) is not hook


@contextlib.contextmanager
def logged_apart(role: Role) -> Iterator[dict[tuple[int | None, str], list[Any]]]:
    """Collect what the role logs in a block, and keep it out of the metrics."""
    outer, role._logged = role._logged, {}
    try:
        yield role._logged
    finally:
        role._logged = outer


def own_state(role: Role, algorithm: Algorithm | None = None) -> dict[str, Any]:
    """A copy of a role's `state`, and of its algorithm's."""
    theirs = algorithm.get_state() if algorithm else {}
    return {"own": trees.snapshot(role.state), "algorithm": trees.snapshot(theirs)}


def set_own_state(role: Role, saved: dict[str, Any], algorithm: Algorithm | None = None) -> None:
    role.state = copy.deepcopy(saved["own"])
    if algorithm is not None and algorithm.training:
        algorithm.set_state(copy.deepcopy(saved["algorithm"]))


def new_algorithm(
    role: Role,
    config: Config,
    cls: type[Algorithm],
    players: Sequence[Player],
    models: dict[int, Model],
) -> Algorithm:
    """An instance of the algorithm that trains with a role's models and logs through it."""
    algorithm = cls(config)
    algorithm.models, algorithm.log, algorithm.training = models, role.log, True
    algorithm.coalitions = coalitions_of(players)
    return algorithm


def take_figures(role: Role, name: str) -> Figures:
    """What a role has logged since the last take, with its times."""
    running, waiting = take_times(role)
    role.log(f"time/{name}/running", running)
    role.log(f"time/{name}/waiting", waiting)
    logged, role._logged = role._logged, {}
    return {key: np.array([float(sum(values)), len(values)]) for key, values in logged.items()}
