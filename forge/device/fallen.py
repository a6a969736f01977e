"""Credits the last actions of the dead, as `experience/fallen.py` does, in fixed shapes."""

import torch
from torch import Tensor

from forge.device.rollout import write_into
from forge.envs.on_device import Tensors
from forge.experience.sharing import TeamReward


class DeviceFallen:
    """Notes what each slot's dead are paid in a rollout, and sums that backwards to their deaths.

    Where all members of a side are paid alike, the value of the living stands in for what comes
    after the rollout. Otherwise the host lets a row wait for its pay, which none can do here.
    """

    def __init__(self, team_reward: TeamReward, learns: Tensor, horizon: int, gamma: float) -> None:
        """`learns` is [slots], as is all that the methods take."""
        self._team_reward, self._learns = team_reward, learns
        self._horizon, self._gamma = horizon, gamma
        self._ticks: Tensors = {}
        self.pays_alike = learns.new_ones(())
        """Whether no reward has been an agent's own so far."""
        self._unsettled = torch.zeros_like(learns)
        """The slots whose dead were learned from before all of their pay was known."""
        self.missed_pay = learns.new_zeros(())
        """Whether more of it has come."""

    def note_own(self, reward: Tensor) -> None:
        """Look at a tick's rewards before they are shared."""
        if self._team_reward.share < 1:
            self.pays_alike &= ~reward.any()

    def follow(self, tick: int, last_value: Tensor | None, **seen: Tensor) -> None:
        """Note who `lived`, `ended` or was `truncated` in a tick, where it is `over`, its shared
        `reward`, and the `common` part, which goes to those who died before a slot's last life."""
        if last_value is not None:
            seen["future"] = self._side_value(last_value, seen["truncated"])
        write_into(self._ticks, self._horizon, tick, seen)

    def finish(self, value: Tensor) -> Tensor:
        """What each action gets after its life's end, [ticks, slots]."""
        names = "lived", "ended", "truncated", "over", "reward", "common"
        lived, ended, truncated, over, reward, common = (self._ticks[name] for name in names)
        terminated, survives = ended & ~truncated, lived[-1] & ~ended[-1]
        future = self._ticks.get("future", torch.zeros_like(reward)).nan_to_num()
        future *= torch.where(self.pays_alike, 1, self._team_reward.share)
        beyond = torch.where(self.pays_alike, self._side_value(value, survives), torch.nan)
        of_last = of_earlier = beyond.nan_to_num()
        late = torch.empty_like(reward)
        for tick in reversed(range(self._horizon)):
            late[tick] = self._gamma * torch.where(over[tick], future[tick], of_last)
            of_earlier = common[tick] + self._gamma * torch.where(
                over[tick], future[tick], of_earlier
            )
            of_last = torch.where(lived[tick], of_earlier, reward[tick] + late[tick])

        ends = over.cumsum(0)
        is_paid = (torch.where(lived, common, reward) != 0) & (ends == over)
        self.missed_pay |= (self._unsettled & is_paid).any()
        self._unsettled &= ends[-1] == 0
        waiting = (terminated & ~over & (ends == ends[-1])).any(0)
        self._unsettled |= waiting & self._learns & beyond.isnan()
        return late * terminated

    def _side_value(self, value: Tensor, present: Tensor) -> Tensor:
        """The mean value of the learners that are present in each slot's side, or NaN."""
        total, counts = self._team_reward.total, present & self._learns
        return total(torch.where(counts, value, 0)) / total(counts)
