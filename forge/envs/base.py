"""The array-native environment contract."""

import functools
import inspect
import logging
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from forge.config.preset import Preset
from forge.envs.scenes.painter import paint
from forge.envs.scenes.scene import Scene
from forge.envs.sides import side_labels
from forge.errors import EnvError
from forge.spaces import ActionLayout, Layout, Table

if TYPE_CHECKING:
    from forge.envs.on_device import OnDevice

log = logging.getLogger(__name__)

_FLAGS = ("terminated", "truncated", "alive", "acts")
REWARDS = ("reward", "side_reward", "shaping_reward")
SLOT_ARRAYS = (*REWARDS, "life", *_FLAGS)
"""The names of the arrays of an `Env` that have one number for each slot."""
_slot_arrays = operator.attrgetter(*SLOT_ARRAYS)
EPISODE = "episode/"
"""Starts the name of an info that is about a whole episode."""
Drawing = Scene | np.ndarray | None
"""What can be seen of a world: its scene, or else its picture, or nothing."""


@dataclass(frozen=True)
class Team:
    """Agents with one `name`, `observation_space` and `action_space`. `agents` names them."""

    name: str
    observation_space: spaces.Space
    action_space: spaces.Space
    agents: Sequence[str]


class Env(ABC):
    """The base of batched environments, which hold many worlds in preallocated arrays.

    Each array has a row for each slot (worlds x agents). Slots run world by world and, inside a
    world, team by team. `reset` and `step` write the arrays below in place. An environment never
    waits to be reset again: it refills slots and restarts episodes itself. A class that takes
    `worlds` makes the whole batch, and one that does not is made once for each world.

    Written about the life that held the slot *before* the step::

        reward      float32 [slots]   also for an agent that did not act, or that died earlier
                                      in the episode
        side_reward float32 [slots]   what the slot's side earned as a whole, in all its slots
        shaping_reward float32 [slots]   a hint that only learning sees, while `shaping_steps` last
        terminated  bool [slots]
        truncated   bool [slots]      cut short; `final_obs` then holds its last observation
        infos       {name: float32 [slots]}, read when a life ends; NaN for "no value".
                    A name "episode/KEY" is read when the episode ends, from any of its slots.

    Written about the life that holds it *now*::

        alive       bool [slots]
        acts        bool [slots]      alive and to move in the next step
        life        int64 [slots]     changes whenever the slot gets a new life
        obs         obs[team][key] is [slots, *shape]
        masks       masks[team] is bool [slots, logits], True where a choice is legal

    `obs`, `final_obs`, `masks` and the actions have one entry per team, each with a row for
    every slot. Teams with equal spaces form a *group* and share the same arrays.
    """

    persistent = False
    """Whether the worlds go on for ever, so that a second reset makes no sense."""
    preset = Preset()
    """The policy, tuned settings and pictures that the world brings."""
    action_names: Any = None
    """What the viewer calls the choices of a discrete action: a sequence of names, or for several
    branches a dict of those by title, in the order of the mask. Where names differ between agents,
    give a dict by agent or by team, or a method that takes a slot. A choice without a name shows
    as its number. A wrapped game gives `metadata["action_names"]` or `get_action_meanings()`.

    A person who plays gets keys by these names: the arrows for up or north, down or south, left or
    west, and right or east; Space for interact, load, lift or fire. The action named stay, stop,
    wait, noop or none is taken while no key is pressed.
    """
    keeps_endings = False
    """Set by `keep_endings`."""
    __ending: Drawing = None

    def __init__(self, teams: Sequence[Team], worlds: int = 1, sides: Any = None) -> None:
        """`sides` says who wins together, as the config's field does. Else a team is a side."""
        self.teams = tuple(teams)
        self.worlds = worlds
        self.agents = tuple(name for team in teams for name in team.agents)
        self.slots = worlds * len(self.agents)
        if not self.slots:
            raise EnvError("The environment has no slots. Give it a world and an agent.")
        sizes = [len(team.agents) for team in teams]
        self.team = np.tile(np.repeat(np.arange(len(teams)), sizes), worlds)
        self.world = np.repeat(np.arange(worlds), len(self.agents))
        self.declare_sides(sides)

        self.obs_layouts = [Layout(team.observation_space) for team in teams]
        self.action_layouts = [ActionLayout(team.action_space) for team in teams]
        pairs = list(zip(self.obs_layouts, self.action_layouts, strict=True))
        self.group_of_team = [pairs.index(pair) for pair in pairs]
        """A group is known by the index of its first team."""
        self.group = np.array(self.group_of_team)[self.team]
        self.groups = sorted(set(self.group_of_team))

        self.obs = self._allocate(self.obs_layouts)
        self.final_obs = self._allocate(self.obs_layouts)
        masks = {g: np.ones((self.slots, self.action_layouts[g].logits), bool) for g in self.groups}
        self.masks = [masks[group] for group in self.group_of_team]
        self.reward = np.zeros(self.slots, np.float32)
        self.side_reward = np.zeros(self.slots, np.float32)
        self.shaping_reward = np.zeros(self.slots, np.float32)
        self.terminated = np.zeros(self.slots, bool)
        self.truncated = np.zeros(self.slots, bool)
        self.alive = np.ones(self.slots, bool)
        self.acts = np.ones(self.slots, bool)
        self.life = np.zeros(self.slots, np.int64)
        self.infos: dict[str, np.ndarray] = {}

    def declare_sides(self, sides: Any) -> None:
        """Set `side_names`, and `side_of` [slots], which indexes them."""
        labels = side_labels(sides, self.teams)
        number = {name: index for index, name in enumerate(dict.fromkeys(labels))}
        self.side_names = tuple(number)
        self.side_of = np.tile([number[label] for label in labels], self.worlds)
        self.declared_sides = None if sides is None else dict(zip(self.agents, labels, strict=True))
        """Each agent's side, or None where nobody has said and a team stands for one."""

    def first_paid(self, side: np.ndarray) -> np.ndarray:
        """Of the first N slots, in these sides [N], those whose `side_reward` a side's return has.

        That is one for each side, or several if it joins sides that the rules pay apart.
        """
        pairs = np.stack([side, fix_paid_sides(self)[: len(side)]])
        return np.bincount(np.unique(pairs, return_index=True, axis=1)[1], minlength=len(side)) > 0

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Start every world. World w draws from `seed + w`, however worlds are batched."""

    @abstractmethod
    def step(self, actions: Sequence[Table]) -> None:
        """Advance every world one tick. `actions[team][key]` holds the space's own values."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the environment holds."""

    def get_state(self, world: int) -> Table:
        """A copy of all that decides one world's future, its generator included."""
        raise NotImplementedError

    def set_state(self, world: int, state: Table) -> None:
        """Restore a state of any world, and rewrite `obs`, `masks`, `alive`, `acts` and `life`."""
        raise NotImplementedError

    def global_state(self) -> np.ndarray | None:
        """What a centralised critic may see, float32 [worlds, size]."""
        return None

    def final_global_state(self) -> np.ndarray | None:
        """As `global_state`, but from before the restart in worlds that were just truncated."""
        return self.global_state()

    def scene(self, world: int = 0) -> Scene | None:
        """A new description of what to draw of one world. The viewer prefers it to `render`."""
        return None

    def render(self, world: int = 0) -> np.ndarray | None:
        """A picture of one world, uint8 [height, width, 3]. By default its `scene`, painted."""
        scene = own_scene(self, world)
        if scene is None or not scene.height * scene.width:
            return None
        return paint(scene.settle(self.team[: len(self.agents)]))

    def before_restart(self, world: int) -> None:
        """Call this in `step` when a world's episode is over, just before starting the next, so
        that the viewer can show the last position. It does nothing while nobody watches."""
        if self.keeps_endings and world == 0:
            self.__ending = own_scene(self, 0) or self.render(0)

    def keep_endings(self, keep: bool) -> None:
        """Say whether somebody watches world 0, and wants the last positions of its episodes."""
        self.keeps_endings, self.__ending = keep, None

    def take_ending(self) -> Drawing:
        """What `before_restart` has drawn since the last take."""
        ending, self.__ending = self.__ending, None
        return ending

    def on_device(self, device: str) -> "OnDevice | None":
        """The worlds as tensors on "cpu" or a CUDA device, if they can be stepped there."""
        return None

    @functools.cached_property
    def has_masks(self) -> bool:
        """Whether it may forbid an action. An exported policy then takes a mask.

        Unless a subclass sets it, this is true wherever its source mentions `masks` or is unknown.
        """
        own = (cls for cls in type(self).__mro__ if cls not in Env.__mro__)
        try:
            return any("masks" in inspect.getsource(sys.modules[cls.__module__]) for cls in own)
        except (KeyError, OSError, TypeError):
            return True

    @property
    def can_save(self) -> bool:
        """Whether `get_state` and `set_state` work."""
        return self.why_not_saved is None

    @property
    def why_not_saved(self) -> str | None:
        """Why `get_state` and `set_state` do not work, as a sentence, or None."""
        kind = type(self)
        if kind.get_state is Env.get_state or kind.set_state is Env.set_state:
            return f"{kind.__name__} has no get_state() and set_state()."
        return None

    def call(self, method: str, /, *args: object, **kwargs: object) -> list[object]:
        """Call a method on every underlying environment and list the results."""
        if not callable(getattr(self, method, None)):
            raise EnvError(f"{type(self).__name__} has no method '{method}'.")
        return [getattr(self, method)(*args, **kwargs)]

    def agent_name(self, slot: int) -> str:
        """The name of the agent in a slot, for messages."""
        return self.agents[slot % len(self.agents)]

    def new_actions(self) -> list[Table]:
        """Tables to fill and pass to `step`."""
        return self._allocate(self.action_layouts)

    def _allocate(self, layouts: Sequence[Layout]) -> list[Table]:
        tables = {group: layouts[group].allocate(self.slots) for group in self.groups}
        return [tables[group] for group in self.group_of_team]


def env_arrays(env: Env) -> list[Any]:
    """Every array that a step writes, to see by identity whether it has replaced one.

    An observation table that is no longer a dict is listed as it is.
    """
    arrays = [*_slot_arrays(env), *env.infos.values()]
    for group in env.groups:
        arrays.append(env.masks[group])
        for table in env.obs[group], env.final_obs[group]:
            arrays += table.values() if isinstance(table, dict) else [table]
    return arrays


def are_same(ours: Sequence[object], theirs: Sequence[object]) -> bool:
    """Whether both hold the very same objects."""
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))


def endings(env: Env, lived: np.ndarray, life: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `alive` and `life` before a step: the lives it ended, and those it truncated."""
    ended = lived & (env.terminated | env.truncated | ~env.alive | (env.life != life))
    return ended, ended & env.truncated & ~env.terminated


def ends_episode(env: Env, lived: np.ndarray, ended: np.ndarray) -> bool:
    """Whether a step ended a world's episode: all of its agents that `lived` have `ended`."""
    return not env.persistent and bool(ended.any()) and bool((ended == lived).all())


def fix_paid_sides(env: Env) -> np.ndarray:
    """The sides [slots] that `side_reward` goes by. Later declarations do not change them."""
    return vars(env).setdefault("_paid_side_of", env.side_of)


def own_scene(env: Env, world: int) -> Scene | None:
    """One world's `scene`, or None, also where a subclass means something else by that name."""
    scene = _read_member(env.scene, world)
    if isinstance(scene, Scene):
        return scene
    if scene is not None and inspect.isroutine(env.scene):
        warn_once(f"scene() is not drawn: it must give a forge.Scene, not {type(scene).__name__}.")
    return None


def own_action_names(env: Env, slot: int) -> Any:
    """One slot's `action_names`, unchecked."""
    return _read_member(env.action_names, slot)


@functools.cache
def warn_once(text: str) -> None:
    log.warning(text)


def _read_member(member: Any, index: int) -> Any:
    """An attribute's value, or what a method gives. It gets the `index` if it takes one."""
    if not inspect.isroutine(member):
        return member
    return member(index) if inspect.signature(member).parameters else member()


def forget_last_pay(env: Env) -> None:
    """Clear the rewards of empty slots before a step, so that none passes for late pay."""
    np.putmask(env.reward, ~env.alive, 0)


def message(agent: object, tick: int, what: str) -> str:
    """The one form of every complaint about an agent."""
    return f"Agent '{agent}' at tick {tick}: {what}."


def shape_problems(env: Env, tick: int) -> Iterator[str]:
    """A message for each array that the environment replaced with one of another shape or kind."""
    rows = (env.slots,)
    for name in SLOT_ARRAYS:
        array = getattr(env, name)
        if getattr(array, "shape", None) != rows:
            yield _misshapen(env, tick, 0, f"key '{name}'", array, rows)
        elif name in _FLAGS and array.dtype.kind != "b":
            yield message(env.agent_name(0), tick, f"key '{name}' is {array.dtype}, not bool")
    for name, array in env.infos.items():
        if getattr(array, "shape", None) != rows:
            yield _misshapen(env, tick, 0, f"info key '{name}'", array, rows)
    for group in env.groups:
        for leaf in env.obs_layouts[group].leaves:
            shape = rows + leaf.shape
            for name, tables in (("observation", env.obs), ("final observation", env.final_obs)):
                array = tables[group].get(leaf.key) if isinstance(tables[group], dict) else None
                if getattr(array, "shape", None) != shape:
                    yield _misshapen(env, tick, group, f"{name} key '{leaf.key}'", array, shape)
        shape = (env.slots, env.action_layouts[group].logits)
        if getattr(env.masks[group], "shape", None) != shape:
            yield _misshapen(env, tick, group, "key 'action_mask'", env.masks[group], shape)


def _misshapen(env: Env, tick: int, team: int, what: str, array: object, shape: tuple) -> str:
    found = f"has shape {array.shape}" if isinstance(array, np.ndarray) else "is not an array"
    agent = env.agent_name(int((env.team == team).argmax()))
    return message(agent, tick, f"{what} {found}; with a row for every slot it must be {shape}")
