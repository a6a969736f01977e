"""An agent's actions in words: the choices that it has, and the ones that it made."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from forge.envs.base import Env, warn_once
from forge.envs.showing import action_names_of
from forge.spaces import ActionLayout, Leaf, Table

MOST_LISTED = 36
"""A branch with more choices lists only those that are legal."""
_MOST_WORDS = 24
_LIST = list | tuple | np.ndarray | range


class Branch(NamedTuple):
    """One categorical part of an action. `start` is its first column in the mask."""

    title: str
    start: int
    choices: tuple[int, ...]
    names: tuple[str, ...]
    """One for each of `choices`."""

    def name_of(self, choice: int) -> str:
        return (choice in self.choices and self.names[self.choices.index(choice)]) or str(choice)


Menu = tuple[Branch, ...]


def menus_of(env: Env, slots: Iterable[int]) -> dict[int, Menu]:
    """The branches of each slot's next action. Alike slots share one menu."""
    menus: dict[int, Menu] = {}
    basis, menu = None, Menu()
    for slot in slots:
        group = env.group[slot]
        layout = env.action_layouts[group]
        named = _by_branch(action_names_of(env, slot), layout)
        if basis != (group, named):
            basis, menu = (group, named), _whole_menu(layout, named)
        menus[slot] = menu
        if any(len(branch.choices) > MOST_LISTED for branch in menu):
            menus[slot] = tuple(_shortened(branch, env.masks[group][slot]) for branch in menu)
    return menus


def in_words(env: Env, menus: dict[int, Menu], actions: Sequence[Table]) -> dict[int, str]:
    """What each slot took from its menu: names for choices, and numbers for the rest."""
    size, rows = len(env.agents), {}
    for group in env.groups:
        rows[group] = [
            (leaf.categorical, _from_zero(leaf, actions[group][leaf.key][:size]).tolist())
            for leaf in env.action_layouts[group].leaves
        ]
    texts = {}
    for slot, menu in menus.items():
        words, branches = [], iter(menu)
        for is_choice, values in rows[env.group[slot]]:
            for value in values[slot]:
                words.append(next(branches).name_of(value) if is_choice else f"{value:.2f}")
        texts[slot] = ", ".join(words[:_MOST_WORDS]) + ", …" * (len(words) > _MOST_WORDS)
    return texts


def _whole_menu(layout: ActionLayout, named: Sequence[tuple[Any, tuple]]) -> Menu:
    branches, start = list[Branch](), 0
    for leaf in (leaf for leaf in layout.leaves if leaf.categorical):
        for index, (low, size) in enumerate(zip(leaf.low.flat, leaf.choices.tolist(), strict=True)):
            title, names = named[len(branches)] if len(branches) < len(named) else ("", ())
            title = str(title) or (leaf.key if leaf.size == 1 else f"{leaf.key} {index}")
            names = *names[:size], *range(int(low) + len(names), int(low) + size)
            branches.append(Branch(title, start, tuple(range(size)), tuple(map(str, names))))
            start += size
    return tuple(branches)


def _shortened(branch: Branch, mask: np.ndarray) -> Branch:
    if len(branch.choices) <= MOST_LISTED:
        return branch
    legal = np.flatnonzero(mask[branch.start :][: len(branch.choices)]).tolist()
    return branch._replace(choices=tuple(legal), names=tuple(branch.names[one] for one in legal))


def _from_zero(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """[N, *leaf.shape] -> [N, leaf.size], with choices counted from 0."""
    return (values - leaf.low if leaf.categorical else values).reshape(len(values), -1)


def _by_branch(names: Any, layout: ActionLayout) -> list[tuple[Any, tuple]]:
    """Each branch's title and names. An environment may mean something else by `action_names`."""
    if names is None:
        return []
    if not isinstance(names, Mapping) and len(layout.branches) < 2:
        names = {"": names}
    if isinstance(names, Mapping) and all(isinstance(one, _LIST) for one in names.values()):
        return [(title, tuple(one)) for title, one in names.items()]
    warn_once(
        "Actions are shown as numbers: action_names must be a list of names, or for several "
        "branches a dict with such a list for each."
    )
    return []
