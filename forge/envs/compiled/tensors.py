"""A compiled world's arrays as torch tensors, on the CPU or on a CUDA device."""

import importlib.util
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from forge.envs.base import Env, env_arrays
from forge.envs.compiled.declaration import Declaration
from forge.envs.compiled.fields import leaves
from forge.envs.compiled.functions import Functions
from forge.envs.on_device import OnDevice, Tensors
from forge.errors import EnvError, UsageError, require


class _Tensors(OnDevice):
    """The `Env`'s arrays, each turned into a tensor by `tensor`."""

    def __init__(
        self, env: Env, declaration: Declaration, tensor: Callable[[np.ndarray], Tensor]
    ) -> None:
        def by_team(tables: list[dict[str, np.ndarray]]) -> list[Tensors]:
            made = {g: {key: tensor(array) for key, array in tables[g].items()} for g in env.groups}
            return [made[group] for group in env.group_of_team]

        self.obs, self.final_obs = by_team(env.obs), by_team(env.final_obs)
        self.masks = [table["mask"] for table in by_team([{"mask": one} for one in env.masks])]
        self.reward, self.alive, self.life = tensor(env.reward), tensor(env.alive), tensor(env.life)
        self.terminated, self.truncated = tensor(env.terminated), tensor(env.truncated)
        self.infos = {name: tensor(array) for name, array in env.infos.items()}
        self.side_reward = tensor(env.side_reward) if declaration.uses("pay_side") else None
        self.shaping_reward = tensor(env.shaping_reward) if declaration.uses("shaping") else None
        self.truncates = declaration.time_limit > 0
        if declaration.state.size:
            self.state = tensor(declaration.state)
            self.final_state = tensor(declaration.final_state)


class OnCpu(_Tensors):
    """Tensors that share the arrays' memory, so that nothing is ever stale."""

    def __init__(self, env: Env, declaration: Declaration, compiles: bool) -> None:
        super().__init__(env, declaration, torch.from_numpy)
        self._env, self._compiles = env, compiles

    def why_not_on_cuda(self) -> str | None:
        if not self._compiles:
            return "rules that run as plain Python"
        extra = "cuda12" if (torch.version.cuda or "").startswith("12.") else "cuda"
        if not importlib.util.find_spec("numba_cuda"):
            return f"a Python without numba-cuda (pip install '.[{extra}]')"
        try:
            importlib.import_module("numba.cuda")
        except (ImportError, AttributeError) as error:  # its packages do not fit each other
            return f"a numba-cuda that does not import ({error}; pip install '.[{extra}]')"
        return None

    def step(self, actions: Sequence[Tensors]) -> None:
        tables = {
            group: {key: tensor.detach().numpy() for key, tensor in actions[group].items()}
            for group in self._env.groups
        }
        self._env.step([tables[group] for group in self._env.group_of_team])

    def pull(self) -> None:
        pass

    def push(self) -> None:
        pass


class OnCuda(_Tensors):
    """Every array has a copy on the device. Making one compiles the kernels."""

    capturable = True

    def __init__(self, env: Env, declaration: Declaration, device: str) -> None:
        require("numba_cuda", "cuda")
        from forge.envs.compiled.gpu import Kernels

        self._device = cuda_device(device)
        self._copies: dict[tuple[int, int], tuple[np.ndarray, Tensor]] = {}
        fields, rules = declaration.fields(env), declaration.rules()
        for array in (*env_arrays(env), *(field.array for field in leaves(fields))):
            self._on_card(array)
        super().__init__(env, declaration, self._typed_on_card)
        self._actions = {
            group: {key: self._typed_on_card(array) for key, array in table.items()}
            for group, table in declaration.actions.items()
        }
        self._told = [
            (self.infos[name].view(env.worlds, -1), self._typed_on_card(declaration.told)[:, at])
            for at, name in enumerate(declaration.episode_infos)
        ]
        may_end = not env.persistent or self.truncates or "end" in Functions(rules.tick).names
        self._kernels = Kernels(
            declaration.name, rules, fields, may_end, self._on_card, self._device
        )
        # Without episodes, the final observations are never written, and they are large.
        tables = [] if may_end else env.final_obs
        idle = {_span(array) for table in tables for array in table.values()}
        self._copied = [pair for key, pair in self._copies.items() if key not in idle]
        self.push()

    def step(self, actions: Sequence[Tensors]) -> None:
        for group, table in self._actions.items():
            for key, tensor in table.items():
                given = actions[group][key]
                if given.shape != tensor.shape:
                    shapes = tuple(given.shape), tuple(tensor.shape)
                    raise EnvError("The actions have shape {}, not {}.".format(*shapes))
                tensor.copy_(given.detach())
        self._kernels.step()
        for info, told in self._told:
            info.copy_(told[:, None])

    def pull(self) -> None:
        for array, copy in self._copied:
            _bytes(array).copy_(copy)

    def push(self) -> None:
        for array, copy in self._copied:
            copy.copy_(_bytes(array))

    def _on_card(self, array: np.ndarray) -> Tensor:
        """An array's bytes on the device. A reshaped view has the same copy."""
        if _span(array) not in self._copies:
            copy = torch.zeros(array.nbytes, dtype=torch.uint8, device=self._device)
            self._copies[_span(array)] = array, copy
        return self._copies[_span(array)][1]

    def _typed_on_card(self, array: np.ndarray) -> Tensor:
        return self._on_card(array).view(torch.from_numpy(array).dtype).view(array.shape)


def cuda_device(name: str) -> torch.device:
    """The device with its index, so that it stays the same card."""
    kind, _, number = str(name).partition(":")
    if kind != "cuda" or not (number or "0").isdigit():
        raise UsageError(f"A compiled world runs on cpu, cuda or cuda:N, not on '{name}'.")
    if int(number or 0) >= torch.cuda.device_count():
        raise UsageError(f"torch sees {torch.cuda.device_count()} CUDA devices, so not '{name}'.")
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def _span(array: np.ndarray) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


def _bytes(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.reshape(-1).view(np.uint8))
