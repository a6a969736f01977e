"""Runs a world's rules on CUDA: a thread for each world's tick, and one for each agent's look."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.envs.compiled import complaints, episodes, methods, native
from forge.envs.compiled.episodes import open_to_look, open_world
from forge.envs.compiled.fields import Fields, for_final_look, leaves, tabulate
from forge.envs.compiled.functions import Functions
from forge.kernels.launch import Kernel, cuda

WORLD_THREADS, AGENT_THREADS = 32, 128
"""To a block. Worlds are few, and small blocks spread them over all multiprocessors."""
_SIGNATURE = "void(int64, int64, int64)"
_compiled: dict[tuple[str, torch.device], list[Kernel]] = {}

log = logging.getLogger(__name__)


class Kernels:
    """A world's three kernels and the tensors that they work on. `on_card` gives an array's bytes
    on the device. Without `may_end`, no episode ends, and no last observation is made."""

    def __init__(
        self,
        name: str,
        rules: episodes.Rules,
        fields: Fields,
        may_end: bool,
        on_card: Callable[[np.ndarray], Tensor],
        device: torch.device,
    ) -> None:
        kernels = _kernels(rules)
        functions = Functions(*kernels)
        used = functions.names | methods.NAMES
        entries, tables = tabulate(fields, used, lambda array: on_card(array).data_ptr())
        self._tables = list(torch.from_numpy(tables).to(device))
        key = functions.digest(entries), device
        if key not in _compiled:
            log.info(f"Compiling {name} for CUDA. This is not counted.")
            advice = "\nOr train with --no-on-device."
            with complaints.compiling(f"For CUDA, {name}", functions, fields, advice):
                made = functions.compiled(_jit, key[0], target().intrinsics(entries))
                _compiled[key] = [Kernel(made[one], _SIGNATURE, device) for one in kernels]
        self._advance, self._restart, self._look = _compiled[key]
        alive = fields["alive"].array
        self._worlds, self._slots, self._may_end = len(alive), alive.size, may_end

        def copies(group: Fields) -> list[Tensor]:
            return [on_card(field.array) for field in leaves(group) if field.array.size]

        final = for_final_look(fields)
        self._outcomes, self._masks = (
            copies(fields["forge_outcomes"]),
            copies(fields["forge_masks"]),
        )
        self._shown, self._final_shown = copies(fields["forge_shown"]), copies(final["forge_shown"])
        self._ended = on_card(fields["forge_ended"].array).view(torch.bool)[:, None]
        states = fields["global_state"].array, final["global_state"].array
        self._states = [on_card(one).view(self._worlds, -1) for one in states if one.size]

    def step(self) -> None:
        """The steps of `episodes.world_by_world`, each for all worlds before the next."""
        table, final = (one.data_ptr() for one in self._tables)
        worlds = -(-self._worlds // WORLD_THREADS), WORLD_THREADS
        agents = -(-self._slots // AGENT_THREADS), AGENT_THREADS
        for tensor in self._outcomes + (self._final_shown if self._may_end else []):
            tensor.zero_()
        self._advance(*worlds, table, final, self._worlds)
        if self._may_end:
            self._look(*agents, final, True, self._slots)
        for tensor in self._shown:
            tensor.zero_()
        for tensor in self._masks:
            tensor.fill_(1)
        self._restart(*worlds, table, final, self._worlds)
        self._look(*agents, table, False, self._slots)
        if self._states:
            state, final_state = self._states
            torch.where(self._ended, final_state, state, out=final_state)


@functools.cache
def target() -> native.Target:
    from numba.cuda import extending  # not at the top, since the simulator lacks these modules
    from numba.cuda.core.errors import TypingError
    from numba.cuda.typing import templates

    return native.Target("cuda", extending, templates, TypingError)


def _jit(function: Any) -> Any:
    """A device function of any but this file's functions, which are the kernels."""
    is_kernel = function.__code__.co_filename == __file__
    return function if is_kernel else cuda.jit(function, device=True)


def _kernels(rules: episodes.Rules) -> tuple[episodes.Rule, ...]:
    reset, tick, survey, observe = rules

    def advance(table: int, final: int, worlds: int) -> None:
        world = cuda.grid(1)
        if world < worlds:
            w = open_world(table, world)
            episodes.before_tick(w)
            tick(w)
            episodes.after_tick(w)
            if w.forge_ended:
                survey(open_to_look(final, world))

    def restart(table: int, final: int, worlds: int) -> None:
        world = cuda.grid(1)
        if world < worlds:
            w = open_world(table, world)
            if w.forge_ended:
                episodes.begin(w)
                reset(w)
            episodes.show_lives(w)
            survey(open_to_look(table, world))

    def look(table: int, only_ended: int, slots: int) -> None:
        slot = cuda.grid(1)
        if slot < slots:
            agents = open_to_look(table, 0).agents
            w = open_to_look(table, slot // agents)
            if w.forge_ended or not only_ended:
                observe(w, slot % agents)

    return advance, restart, look
