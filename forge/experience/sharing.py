"""Shares rewards within each side, and tells which of the dead still answer for their side."""

from dataclasses import dataclass, fields, replace

import numpy as np

from forge.config import Config
from forge.envs.base import Env
from forge.errors import UsageError
from forge.experience.arrays import HOST, Array, Arrays, any_set

_CANCELLED_ENOUGH = 12
"""So many payments to sides, each of which sums to zero, show that a side is of opponents."""


class TeamReward:
    """Gives each member of a side the side's own reward, and `share` of its members' mean.

    A side's members are the agents that live or have died in this episode. A mean over the living
    alone would pay an agent for outliving its side.
    """

    def __init__(self, env: Env, share: float, arrays: Arrays = HOST) -> None:
        self.share, self._arrays = float(np.float32(share)), arrays
        self._side = arrays.put(env.world * len(env.side_names) + env.side_of)
        self._sides = env.worlds * len(env.side_names)

    def mix(self, reward: Array, side_reward: Array | None, members: Array) -> Array:
        """Change `reward` in place, and give the part of it that all members get. All: [slots]."""
        common: Array = 0.0
        if self.share:
            mean = self.total(reward) / self.total(members).clip(min=1)
            reward += self.share * (mean - reward) * members
            common = self.share * mean
        if side_reward is not None:
            reward += side_reward * members
            common = common + side_reward
        return common

    def total(self, values: Array) -> Array:
        """For each slot, the sum of `values` [slots] over its side in its world."""
        return self._arrays.add_at(self._arrays.zeros(self._sides), self._side, values)[self._side]


@dataclass
class Aftermath:
    """What a tick means to the dead of the episodes under way. Arrays are [slots]."""

    fell: np.ndarray
    """Above 0 for a life that has just died and answers for its side: its part of the pay."""
    common: np.ndarray
    """The pay of those who died in this slot before its last life."""
    lived: np.ndarray
    discount: np.ndarray
    """Gamma for a tick in which all act, and less of a discount where they take turns."""
    over: np.ndarray
    """Whether the slot's episode has ended."""
    likeness: float
    """How much of a living member's value the dead can expect. It is 1 if all are paid alike."""
    is_paid: bool
    """Whether the dead have ever been paid, or will be."""

    def share(self, slots: np.ndarray) -> "Aftermath":
        values = ((one.name, getattr(self, one.name)) for one in fields(self))
        return replace(self, **{name: value[slots] for name, value in values if np.ndim(value)})


class Sharing:
    """Turns the host's rewards into those that are learned from."""

    def __init__(self, env: Env, config: Config, learns: np.ndarray, pools: bool) -> None:
        """With `pools`, for a mixer, a side's learners split all that the side earns.

        `learns` is [players].
        """
        self._env, self._gamma, self._learns, self._pools = env, config.gamma, learns, pools
        self._team_reward = TeamReward(env, 0 if pools else config.team_reward)
        is_whole = pools or config.team_reward == 1
        self._cancelled = 0 if is_whole and config.sides is None else None
        self.state = {"pays_fallen": False, "pays_alike": True, "acts_apart": False}
        """What it has seen of the game so far. It is saved."""
        self._shaping_steps, self.shaping = config.shaping_steps, 0.0

    def fade_shaping(self, agent_steps: int) -> None:
        """Set the weight of the world's shaping, which falls in a line from 1 to 0."""
        self.shaping = max(self._shaping_steps - agent_steps, 0) / max(self._shaping_steps, 1)

    def share(
        self,
        reward: np.ndarray,
        player: np.ndarray,
        lived: np.ndarray,
        acted: np.ndarray,
        fallen: np.ndarray,
        terminated: np.ndarray,
        over: np.ndarray | None,
    ) -> Aftermath | None:
        """Change a tick's `reward` in place. Gives None unless some are dead in an open episode.

        `fallen` is from before the tick. `over` is [worlds], and all others are [slots].
        """
        env, share = self._env, self._team_reward.share
        if self._cancelled is not None:
            self._refuse_opponents(reward)
        if self.shaping and any_set(env.shaping_reward):
            reward += self.shaping * env.shaping_reward * lived
        if self.state["pays_alike"] and share < 1 and any_set(reward):
            self.state["pays_alike"] = False
        if self._pools:
            learns = self._learns[player]
            common, fell = self._pool(reward, lived & learns, acted, fallen & learns, terminated)
        else:
            side_reward = env.side_reward if any_set(env.side_reward) else None
            common, fell = self._team_reward.mix(reward, side_reward, lived | fallen), terminated
        if env.persistent or not (any_set(fell) or any_set(fallen)):
            return None
        over = np.zeros(env.slots, bool) if over is None else over[env.world]
        # A side whose episode is only cut short still has a future.
        cut = over & lived & ~terminated
        goes_on = ~over | (self._team_reward.total(cut) > 0) if any_set(cut) else ~over
        fell = np.where(goes_on & self._learns[player], fell, 0.0)
        if not (any_set(fallen) or any_set(fell)):
            return None
        common, discount = np.full(env.slots, common, float), np.full(env.slots, self._gamma)
        if not self.state["pays_fallen"]:
            is_shared = share or self._pools or common.any()
            self.state["pays_fallen"] = bool(is_shared or reward[~lived].any())
        if any_set(acted != lived):
            moving, living = (one.reshape(env.worlds, -1).sum(1) for one in (acted, lived))
            discount **= (moving / living.clip(min=1))[env.world]
        likeness = 1.0 if self.state["pays_alike"] and not self._pools else share
        return Aftermath(fell, common, lived, discount, over, likeness, self.state["pays_fallen"])

    def _pool(
        self,
        reward: np.ndarray,
        living: np.ndarray,
        acted: np.ndarray,
        fallen: np.ndarray,
        terminated: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Deal each side's earnings to its learners. Gives an Aftermath's `common` and `fell`.

        A mixer credits the dead through the survivors that acted with them, so only a side's last
        learners fall. Where mates act apart there may be none, and each of the dead keeps its part.
        """
        total = self._team_reward.total
        earned, resting = total(reward) + self._env.side_reward, living & ~acted
        if not self.state["acts_apart"] and any_set(resting):
            self.state["acts_apart"] = bool(total(living & acted)[resting].any())
        if self.state["acts_apart"]:
            reward[:] = earned / total(living | fallen).clip(min=1)
            return reward.copy(), terminated
        count = total(living)
        part = living / count.clip(min=1)
        reward[:] = earned * np.where(living, part, 1)
        return earned, part * (total(living & terminated) == count)

    def _refuse_opponents(self, reward: np.ndarray) -> None:
        """Stop where each payment to a side has summed to zero, so that nothing is to learn."""
        env, total = self._env, self._team_reward.total
        net, gross = np.abs(total(reward)), total(np.abs(reward))
        if (net > 1e-6 * gross).any() or any_set(env.side_reward):
            self._cancelled = None
        elif self._cancelled is not None and gross.any():
            self._cancelled += round((np.abs(reward) / gross.clip(min=1e-30)).sum())
            if self._cancelled >= _CANCELLED_ENOUGH:
                raise UsageError(
                    f"The agents of side '{env.side_names[env.side_of[gross.argmax()]]}' share "
                    "their rewards, but those sum to zero, as opponents' do. Say who wins "
                    "together with --sides: agents, or a mapping. If they are partners, give "
                    "--sides all or teams."
                )
