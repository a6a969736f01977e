"""Worlds whose arrays are torch tensors that stay where the policies are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

Tensors = dict[str, Tensor]


class OnDevice(ABC):
    """What `Env.on_device` gives: the same worlds, with the `Env`'s arrays as tensors.

    Names, shapes and meanings are the `Env`'s. `step` writes the tensors in place and never waits
    for the device. Every living agent acts at every tick. The `Env`'s own arrays are stale from a
    `step` until `pull`, and the tensors from its `reset`, `step` or `set_state` until `push`.
    """

    obs: list[Tensors]
    final_obs: list[Tensors]
    masks: list[Tensor]
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    alive: Tensor
    life: Tensor
    infos: Tensors
    side_reward: Tensor | None
    shaping_reward: Tensor | None
    """Each is None if the world never pays it. They have no default, so that none is forgotten."""
    state: Tensor | None = None
    """`global_state`, where the world has one."""
    final_state: Tensor | None = None
    truncates: bool = True
    """False spares a second pass of the policies at each tick, over `final_obs`."""
    capturable: bool = False
    """Whether a CUDA graph may capture `step`: it only launches kernels on torch's stream."""

    def why_not_on_cuda(self) -> str | None:
        """Asked of the CPU's tensors, before any are put on a card."""
        return None

    @abstractmethod
    def step(self, actions: Sequence[Tensors]) -> None:
        """As `Env.step`, with contiguous tensors of the action space's dtypes."""

    @abstractmethod
    def pull(self) -> None:
        """Bring the `Env` up to date, so that it can be saved, drawn or stepped on the host."""

    @abstractmethod
    def push(self) -> None:
        """Take over the `Env`'s state, into the same tensors."""
