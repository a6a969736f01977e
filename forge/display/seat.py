"""A person in one agent's seat: the keys, and the actions that they become."""

import re
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from forge.display.actions import Menu, menus_of
from forge.display.lives import is_a_turn
from forge.envs.base import Env
from forge.errors import UsageError, suggest
from forge.spaces import Table
from forge.text import listed

_IDLE = ("stay", "stop", "wait", "noop", "none")
_KEYS = {
    **dict.fromkeys(("up", "north", "forward"), "ArrowUp"),
    **dict.fromkeys(("down", "south"), "ArrowDown"),
    **dict.fromkeys(("left", "west", "turn left"), "ArrowLeft"),
    **dict.fromkeys(("right", "east", "turn right"), "ArrowRight"),
    **dict.fromkeys(("interact", "load", "lift", "fire"), " "),
    **dict.fromkeys(_IDLE, "."),
}
_DIGITS, _LETTERS = "1234567890", "qwertyuioasdghjklzxcvbnm"  # the page has F and P
_MOST_AHEAD = 2
"""In real time, moves that wait for their ticks. With more, the agent would lag behind the keys."""
_REPEAT_SECONDS = 0.25
"""A key that is down for longer repeats, so that a tap is one action at any speed."""


class Seat:
    """Takes a page's presses in the server's thread, and `steer`s one slot in the playing thread.

    A choice in the first branch is a move, and is played once. One in a further branch holds until
    it is changed. The world waits for a move with `turns`, at the start of an episode, in a game of
    turns, and wherever the agent may not idle.
    """

    def __init__(self, env: Env, agent: str, turns: bool = False) -> None:
        self.slot, self.turns = _slot_named(env, agent), turns
        self._team = env.team[self.slot]
        self._layout = env.action_layouts[self._team]
        if self._layout.dimensions:
            raise UsageError(
                f"--play needs discrete actions, and '{agent}' acts in {self._layout.space}. "
                "Choose another agent, or a discrete form of this game."
            )
        self._lock = threading.Lock()
        self._menu: Menu = ()
        self._legal: list[list[int]] = []
        self._moves: list[int] = []
        self._held: tuple[int, float] | None = None
        self._settings: dict[int, int] = {}
        self._has_begun = self._is_a_turn = False

    def look(self, env: Env) -> None:
        """Take note of what the agent may do in the next tick."""
        acts, mask = env.acts[self.slot] and env.alive[self.slot], env.masks[self._team][self.slot]
        menu = menus_of(env, [self.slot])[self.slot] if acts else ()
        with self._lock:
            self._menu, self._is_a_turn = menu, is_a_turn(env)
            self._legal = [[one for one in it.choices if mask[it.start + one]] for it in menu]
            self._moves = [move for move in self._moves if menu and move in self._legal[0]]

    def end_episode(self) -> None:
        with self._lock:
            self._menu, self._legal, self._moves = (), [], []
            self._held, self._has_begun = None, False

    def obey(self, order: Any) -> None:
        """Follow a page's message. A choice that is not legal now is ignored."""
        with self._lock:
            match order:
                case {"turns": bool(turns)}:
                    self.turns = turns
                case {"release": True}:
                    self._held = None
                case {"press": [int(branch), int(choice)]} if 0 <= branch < len(self._legal):
                    if choice in self._legal[branch]:
                        self._press(int(branch), int(choice))

    @property
    def is_ready(self) -> bool:
        """Whether the next tick can be played."""
        with self._lock:
            return not self._menu or self._move() is not None

    @property
    def is_urgent(self) -> bool:
        """Whether a move should be played at once, as it is turn by turn."""
        with self._lock:
            return self.turns and bool(self._moves)

    @property
    def controls(self) -> dict[str, Any]:
        """What the person has set, for the page."""
        with self._lock:
            return {"turns": self.turns, "settings": dict(self._settings)}

    def describe(self) -> dict[str, Any]:
        """For a frame: the key of each choice, and whether the world would go on without one."""
        with self._lock:
            return {"keys": keys_of(self._menu), "idles": self._idles(), "begun": self._has_begun}

    def steer(self, actions: Sequence[Table]) -> None:
        """Put the person's action in place of the policy's."""
        with self._lock:
            if not self._menu:
                return
            wanted = self._settings | {0: self._move()}
            choices = [self._legal_choice(at, wanted.get(at)) for at in range(len(self._menu))]
            del self._moves[:1]
        for key, values in self._layout.decode(np.array([choices]), np.zeros((1, 0))).items():
            actions[self._team][key][self.slot] = values[0]

    def _press(self, branch: int, choice: int) -> None:
        if branch:
            self._settings[branch] = choice
        else:
            if self.turns or len(self._moves) < _MOST_AHEAD:
                self._moves.append(choice)
            self._held, self._has_begun = (choice, time.monotonic()), True

    def _move(self) -> int | None:
        if self._moves:
            return self._moves[0]
        if self.turns or not self._has_begun or not self._idles():
            return None
        if self._held and time.monotonic() - self._held[1] >= _REPEAT_SECONDS:
            return self._legal_choice(0, self._held[0])
        return self._idle(0)

    def _legal_choice(self, at: int, wanted: int | None) -> int:
        """That choice if it is legal, or else the idle one, or else the first that is legal."""
        legal = self._legal[at]
        return next((one for one in (wanted, self._idle(at), *legal) if one in legal), 0)

    def _idles(self) -> bool:
        """Whether the agent can go on without a key. In a game of turns "stop" is a decision."""
        return bool(self._menu) and not self._is_a_turn and self._idle(0) is not None

    def _idle(self, at: int) -> int | None:
        """The legal choice that does nothing, if the branch has one."""
        named = zip(self._menu[at].choices, self._menu[at].names, strict=True)
        idle = (choice for choice, name in named if name.lower() in _IDLE)
        return next((choice for choice in idle if choice in self._legal[at]), None)


def keys_of(menu: Menu) -> list[list[str]]:
    """Each choice's key, as a browser names it, or "" where they have run out.

    A name that ends in one digit gets that digit, and the others then get letters.
    """
    names, keys = [name.lower() for branch in menu for name in branch.names], []
    for name in names:
        key = _KEYS.get(name) or "".join(re.findall(r"(?<!\d)[0-9]$", name))
        keys.append("" if key in keys else key)
    spare = iter(_LETTERS if any(key.isdigit() for key in keys) else _DIGITS + _LETTERS)
    filled = iter([key or next(spare, "") for key in keys])
    return [[next(filled) for _ in branch.names] for branch in menu]


def _slot_named(env: Env, agent: str) -> int:
    names = [str(name) for name in env.agents]
    if agent in names:
        return names.index(agent)
    if agent.isdecimal() and int(agent) < len(names):
        return int(agent)
    raise UsageError(
        f"--play: there is no agent '{agent}'.{suggest(agent, names)} Name one of "
        f"{listed(names)}, or give its number from 0."
    )
