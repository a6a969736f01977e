"""What start-up checks about a user's own policy, roles and algorithm."""

import contextlib
import difflib
import dis
import inspect
import itertools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from forge.algorithms.base import Algorithm
from forge.algorithms.ppo import PPO
from forge.envs.base import Env
from forge.errors import UsageError
from forge.models.independence import ignores_critic, looks_ahead, mixes_rows
from forge.models.model import Model
from forge.play.lineup import Lineup
from forge.trinity.role import overrides
from forge.trinity.sword import Sword
from forge.trinity.trinity import Trinity, role_of

log = logging.getLogger(__name__)


def check_own_code(
    lineup: Lineup, models: dict[int, Model], algorithm: Algorithm, probe: Env, is_new: bool
) -> None:
    """Refuse the hooks and policies that could not train rightly with this algorithm."""
    if algorithm.pairs and algorithm.changes_rewards:
        raise UsageError(
            f"{type(algorithm).__name__}.rewards would have no effect, since this algorithm "
            "learns from the lives' scores. Change score instead."
        )
    own = {i: model for i, model in models.items() if i < len(lineup.players)}
    for index, model in own.items():
        if model.by_team:
            _check_team(lineup, index, type(model.policy).__name__, algorithm, probe)
    learning = (one for i, one in own.items() if lineup.players[i].learns and not one.is_default)
    for model in {type(one.policy): one for one in learning}.values():
        _refuse_mixing(model)
        # Other algorithms, and those with heads, may feed a critic of their own.
        if isinstance(algorithm, PPO) and model.spec.critic_size and not model.heads:
            _check_critic_is_read(model, algorithm.name, is_new)
        if model.autoregressive and looks_ahead(model):
            raise UsageError(
                f"{type(model.policy).__name__} gives other params from inputs.actions than it "
                "chose with, so the gradients would be wrong. Let a row's params depend only on "
                "the actions that were chosen before its own (docs/guides/policies.md)."
            )


def check_names(trinity: Trinity, algorithm: Algorithm) -> None:
    """Refuse the names in a user's classes that would change training unnoticed."""
    roles = [role_of(trinity, role) for role in ("pantheon", "god", "sword")]
    for cls in type(trinity), *roles:
        refuse_collisions(cls)
    for cls in type(trinity), type(algorithm), *roles:
        _refuse_misspellings(cls)
    for hook in Sword.loss, Sword.gradients:
        if algorithm.pairs and overrides(roles[-1], hook):
            name = f"{roles[-1].__name__}.{hook.__name__}"
            log.warning(f"{name} is not called, since {algorithm.name} draws no minibatches.")


def refuse_collisions(cls: type) -> None:
    """Refuse a subclass of a role whose method or attribute would replace one of Forge's."""
    ours, theirs = _split_bases(cls)
    if not (taken := _members(theirs) - _for_subclasses(ours)):
        return
    if clashes := sorted(taken & _members(ours)):
        raise UsageError(
            f"{cls.__name__}.{clashes[0]} would replace a part of forge.{ours[0].__name__} that "
            "is not meant to be overridden. Give yours another name."
        )


def _refuse_misspellings(cls: type) -> None:
    """Refuse an override with a slip in its name. It is never called, and the default runs."""
    ours, theirs = _split_bases(cls)
    defined = {name: one for base in theirs for name, one in vars(base).items()}
    hooks = {name for base in ours for name in vars(base) if name[0] != "_"}
    if not issubclass(cls, Algorithm):
        hooks &= _for_subclasses(ours)
    # A helper is not a slip, and neither is a setting of its own.
    used = {
        access.argval
        for name, member in defined.items()
        for _, access in _attribute_accesses(member)
        if access.opname in ("LOAD_ATTR", "LOAD_METHOD") and access.argval != name
    }
    annotated = {name for base in theirs for name in inspect.get_annotations(base)}
    # Every subclass of Algorithm is given these, so they are not the user's overrides.
    given = {"defaults", *cls.settings} if issubclass(cls, Algorithm) else set()
    inherited = hooks - (defined.keys() - given)
    for name in sorted(defined.keys() - hooks - used - annotated):
        if name[0] == "_":
            continue
        is_method = callable(getattr(cls, name))  # a counter `acts` is no slip of `act`
        alike = [hook for hook in inherited if is_method or not callable(getattr(cls, hook))]
        if near := difflib.get_close_matches(name.lower(), alike, 1, 0.85):
            raise UsageError(
                f"Forge does not use {cls.__name__}.{name}. Is it '{near[0]}'? If it is no "
                "override, start its name with an underscore."
            )


def _split_bases(cls: type) -> tuple[list[type], list[type]]:
    """A class and its bases: those that are Forge's, and the others."""
    ours = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "forge"]
    return ours, [base for base in cls.__mro__[:-1] if base not in ours]


def _for_subclasses(classes: list[type]) -> set[str]:
    return {name for cls in classes for name in vars(cls).get("for_subclasses", ())}


def _members(classes: list[type]) -> set[str]:
    """The names that classes define, or that their methods assign on `self`."""
    names = set()
    for name, member in (item for cls in classes for item in vars(cls).items()):
        names.add(name)
        for owner, access in _attribute_accesses(member):
            if owner == "self" and access.opname == "STORE_ATTR":
                names.add(access.argval)
    return {name for name in names if not name.startswith(("__", "_abc_"))}


def _attribute_accesses(member: Any) -> Iterator[tuple[str, dis.Instruction]]:
    """The instructions of a method or a property that act on "self", or on a "class"."""
    function = inspect.unwrap(getattr(member, "fget", getattr(member, "func", member)))
    code = member if inspect.iscode(member) else getattr(function, "__code__", None)
    if code is None:
        return
    for before, access in itertools.pairwise(dis.get_instructions(code)):
        # Python 3.13 loads two variables with one instruction.
        loaded = before.argval if isinstance(before.argval, tuple) else (before.argval,)
        if loaded[-1:] == ("self",):
            yield "self", access
        elif loaded[-1:] == ("cls",) or before.opname in ("LOAD_GLOBAL", "CALL"):
            yield "class", access
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _attribute_accesses(inner)


def _check_team(
    lineup: Lineup, population: int, name: str, algorithm: Algorithm, probe: Env
) -> None:
    if algorithm.pairs and lineup.players[population].learns:
        raise UsageError(
            f"{name} takes a team together, and algorithm={algorithm.name} deals a team's agents "
            "to different copies of the policy."
        )
    if lineup.config.topology == "sharded":
        raise UsageError(f"{name} takes a team together, and topology=sharded splits teams.")
    worlds = np.resize(lineup.seats, (lineup.config.envs, len(probe.agents)))
    if not any((np.bincount(probe.side_of[seats == population]) > 1).any() for seats in worlds):
        log.warning(
            f"{name} takes a team together, but population '{lineup.players[population].name}' "
            "plays no two agents of one side. Change mapping, populations or --sides."
        )


def _is_shown(fault: Callable[[Model], bool], model: Model) -> bool:
    # A policy that cannot be copied, or that refuses made-up observations, may still be sound.
    with contextlib.suppress(Exception):
        return fault(model)
    return False


def _check_critic_is_read(model: Model, algorithm: str, is_new: bool) -> None:
    if not _is_shown(ignores_critic, model):
        return
    problem = (
        f"{type(model.policy).__name__} does not feed inputs.critic to its value, so {algorithm} "
        "has no centralised critic."
    )
    if is_new:  # a saved run must be able to go on
        raise UsageError(f"{problem} Feed it (docs/guides/policies.md), or give --critic local.")
    log.warning(problem)


def _refuse_mixing(model: Model) -> None:
    if _is_shown(mixes_rows, model):
        way = "Combine" if model.by_team else "Set by_team = True, and combine"
        raise UsageError(
            f"In {type(model.policy).__name__}, one agent's outputs depend on unrelated rows of "
            "the batch. Those differ between acting and learning, so the gradients would be wrong. "
            f"{way} only rows with the same inputs.team (docs/guides/policies.md)."
        )
