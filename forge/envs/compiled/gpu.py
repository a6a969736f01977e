"""Run a world's rules on CUDA: a thread for each world's tick, and one for each agent's look."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.envs.base import Env
from forge.envs.compiled import complaints, episodes, methods, native
from forge.envs.compiled.declaration import Declaration
from forge.envs.compiled.episodes import open_to_look, open_world
from forge.envs.compiled.fields import Entries, Fields, tabulate
from forge.envs.compiled.functions import Functions
from forge.errors import EnvError
from forge.kernels.launch import Kernel, cuda

WORLD_THREADS, AGENT_THREADS = 32, 128
"""To a block. Worlds are few, and small blocks spread them over all multiprocessors."""
_SIGNATURE = "void(int64, int64, int64)"
_compiled: dict[tuple[str, torch.device], list[Kernel]] = {}
_targets: list[native.Target] = []

log = logging.getLogger(__name__)


class Kernels:
    """`twin` gives an array's bytes on the device."""

    def __init__(
        self,
        env: Env,
        declaration: Declaration,
        fields: tuple[Fields, Fields],
        twin: Callable[[np.ndarray], Tensor],
        device: torch.device,
    ) -> None:
        self._worlds, self._slots, self._may_end = env.worlds, env.slots, declaration.may_end(env)
        kernels = _kernels(declaration.rules())
        functions = Functions(*kernels)
        used, tables = functions.names | methods.NAMES, []
        for one in fields:
            entries, table = tabulate(one, used, lambda array: twin(array).data_ptr())
            tables.append(torch.from_numpy(table).to(device))
        self._tables = tables
        digest = functions.digest(entries)
        if (digest, device) not in _compiled:
            log.info(f"Compiling {declaration.name} for CUDA. This is not counted.")
            try:
                made = functions.compiled(_unless(kernels), digest, openers(entries))
                _compiled[digest, device] = [Kernel(made[k], _SIGNATURE, device) for k in kernels]
            except Exception as error:
                name = f"For CUDA, {declaration.name}"
                complaint = complaints.not_compiled(name, error, functions, fields[0])
                raise EnvError(f"{complaint}\nOr train with --no-on-device.") from error
        self._advance, self._restart, self._look = _compiled[digest, device]

        def twins(one: Any, name: str) -> list[Tensor]:
            return [twin(field.array) for field in one[name] if field.array.size]

        self._outcomes = twins(fields[0], "forge_outcomes")
        self._masks = twins(fields[0], "forge_masks")
        self._sights, self._final_sights = (twins(one, "forge_sights") for one in fields)
        self._ended = twin(declaration.arrays["forge_ended"].array).view(torch.bool)[:, None]
        states = declaration.state, declaration.final_state
        self._states = [twin(one).view(env.worlds, -1) for one in states if one.size]

    def step(self) -> None:
        """The steps of `episodes.world_by_world`, each for all worlds before the next."""
        table, final = (one.data_ptr() for one in self._tables)
        worlds = -(-self._worlds // WORLD_THREADS), WORLD_THREADS
        agents = -(-self._slots // AGENT_THREADS), AGENT_THREADS
        for tensor in self._outcomes + (self._final_sights if self._may_end else []):
            tensor.zero_()
        self._advance(*worlds, table, final, self._worlds)
        if self._may_end:
            self._look(*agents, final, True, self._slots)
        for tensor in self._sights:
            tensor.zero_()
        for tensor in self._masks:
            tensor.fill_(1)
        self._restart(*worlds, table, final, self._worlds)
        self._look(*agents, table, False, self._slots)
        if self._states:
            state, final_state = self._states
            torch.where(self._ended, final_state, state, out=final_state)


def openers(entries: Entries) -> dict[Any, Any]:
    if not _targets:  # not at import, since the simulator lacks these modules
        from numba.cuda import extending
        from numba.cuda.core.errors import TypingError
        from numba.cuda.typing import templates

        _targets.append(native.Target("cuda", extending, templates, TypingError))
    opener = _targets[0].opener
    return {open_world: opener(entries, looking=False), open_to_look: opener(entries, looking=True)}


def _unless(kernels: tuple[episodes.Rule, ...]) -> Callable[[Any], Any]:
    """Makes device functions of all but the kernels."""
    codes = [kernel.__code__ for kernel in kernels]
    return lambda one: one if one.__code__ in codes else cuda.jit(one, device=True)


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
