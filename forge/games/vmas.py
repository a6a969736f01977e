"""VMAS's scenarios, stepped as VMAS's own batch of tensors."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.config.importing import import_object
from forge.config.preset import Preset
from forge.envs.adapters.games.game import prefix
from forge.envs.adapters.old_gym import modern_space
from forge.envs.base import Env, Team
from forge.envs.on_device import OnDevice, Tensors
from forge.errors import UsageError, require, suggest
from forge.spaces import Layout, Table

_COLUMNS = ("reward", "terminated", "truncated", "alive", "life")


def read_name(name: str) -> functools.partial:
    return functools.partial(VMAS, name)


def short_name(name: str) -> str:
    """The scenario, without its file."""
    return name.rpartition(":")[2]


class VMAS(Env):
    """`scenario` is a name, or path/file.py:Scenario. Other keywords go to `vmas.make_env`.

    The batch has one generator, so a world's draws depend on how many worlds there are.
    """

    preset = Preset(
        settings={"envs": 512, "horizon": 16, "epochs": 2, "minibatches": 8, "hidden": 64}
        | {"lr": 3e-3, "anneal_steps": 3_000_000, "gamma": 0.95, "gae_lambda": 0.8, "entropy": 0.0},
        by_algorithm=dict.fromkeys(
            ("sac", "masac"),
            {"envs": 128, "horizon": 8, "minibatches": 8, "replay_ratio": 2.0, "lr": 3e-3}
            | {"anneal_steps": 1_000_000, "entropy": 0.01, "gae_lambda": 0.7},
        ),
    )

    def __init__(self, scenario: str, worlds: int = 1, max_steps: int = 100, **kwargs: Any) -> None:
        self._make = functools.partial(_make, scenario, worlds, max_steps, kwargs)
        simulator = self._make(torch.device("cpu"))
        observations, actions = map(
            modern_space, (simulator.observation_space, simulator.action_space)
        )
        members: dict[tuple[str, Layout, Layout], list[str]] = {}
        for agent, seen, moves in zip(simulator.agents, observations, actions, strict=True):
            key = prefix(agent.name), Layout(seen), Layout(moves)
            members.setdefault(key, []).append(agent.name)
        teams: list[Team] = []
        for (name, seen, moves), agents in members.items():
            same = sum(team.name.split("#")[0] == name for team in teams)
            name += f"#{same + 1}" if same else ""
            teams.append(Team(name, seen.space, moves.space, agents))
        super().__init__(teams, worlds, _sides(simulator.agents, scenario))
        self._batch = _Tensors(self, simulator)

    def reset(self, seed: int) -> None:
        self._batch.reset(seed)
        self._batch.pull()

    def step(self, actions: Sequence[Table]) -> None:
        device = self._batch.reward.device
        self._batch.step(
            [{k: torch.as_tensor(v, device=device) for k, v in t.items()} for t in actions]
        )
        self._batch.pull()

    def global_state(self) -> np.ndarray:
        return self._batch.state.cpu().numpy()

    def final_global_state(self) -> np.ndarray:
        return self._batch.final_state.cpu().numpy()

    def on_device(self, device: str) -> OnDevice:
        if torch.device(device).type != self._batch.reward.device.type:
            # VMAS's own `to` leaves some of a scenario's tensors behind.
            self._batch.take_over(self._make(torch.device(device)))
        return self._batch


class _Tensors(OnDevice):
    """On the CPU its tensors are the `Env`'s own arrays. The state is all agents' observations.

    VMAS restarts worlds one by one, so `step` does wait for the device to learn which have ended.
    """

    state: Tensor
    final_state: Tensor
    side_reward = shaping_reward = None

    def __init__(self, env: VMAS, simulator: Any) -> None:
        self._env, self._simulator = env, simulator
        self._seats = [env.agents.index(agent.name) for agent in simulator.agents]
        self._generators, self._seed = list(simulator.vmas_random_state), 0
        with self._own_generators():
            infos = simulator.get_from_scenario(False, False, True, False)[0]
        for name, values in (pair for info in infos for pair in info.items()):
            if isinstance(values, Tensor) and values.numel() == env.worlds:
                env.infos[name] = np.full(env.slots, np.nan, np.float32)
        width = sum(
            leaf.size
            for team in env.team[: len(env.agents)]
            for leaf in env.obs_layouts[team].leaves
        )
        self.state, self.final_state = torch.zeros(2, env.worlds, width)
        self._take_arrays(torch.device("cpu"))

    def take_over(self, simulator: Any) -> None:
        """Go on with a simulator on another device. The worlds restart, but keep their clocks."""
        steps, self._simulator, device = self._simulator.steps, simulator, simulator.device
        self.state, self.final_state = self.state.to(device), self.final_state.to(device)
        self._take_arrays(device)
        self.reset(self._seed)
        simulator.steps.copy_(steps)
        self.pull()

    def reset(self, seed: int) -> None:
        self._seed = seed
        with self._own_generators(), _sparing_cards(self.reward.device):
            self._write(self._simulator.reset(seed), self.obs, self.state)
        self.life += 1
        for column in self.reward, self.terminated, self.truncated:
            column.zero_()

    def step(self, actions: Sequence[Tensors]) -> None:
        env, simulator = self._env, self._simulator
        moves = [self._of(actions[env.team[seat]]["action"], seat) for seat in self._seats]
        with self._own_generators():
            seen, rewards, terminated, truncated, infos = simulator.step(moves)
            for seat, reward in zip(self._seats, rewards, strict=True):
                self._of(self.reward, seat).copy_(reward.view(-1))
            ended = terminated | truncated
            self.terminated.view(env.worlds, -1).copy_(terminated[:, None])
            self.truncated.view(env.worlds, -1).copy_((ended & ~terminated)[:, None])
            self.life.view(env.worlds, -1).add_(ended[:, None])
            if worlds := ended.nonzero().ravel().tolist():
                self._write(seen, self.final_obs, self.final_state)
                self._write_infos(infos)
                seen = self._restart(worlds)
        self._write(seen, self.obs, self.state)
        if not worlds:
            self.final_state.copy_(self.state)

    def pull(self) -> None:
        if self.reward.is_cpu:
            return
        for array, tensor in self._pairs:
            array[:] = tensor.cpu().numpy()

    def push(self) -> None:
        """There is nothing to take over, since the `Env` itself steps these tensors."""

    def _restart(self, worlds: list[int]) -> Any:
        if len(worlds) == self._env.worlds:
            return self._simulator.reset()
        for world in worlds:
            self._simulator.reset_at(world, return_observations=False)
        return self._simulator.get_from_scenario(True, False, False, False)[0]

    def _write(self, seen: Sequence[Any], tables: list[Tensors], state: Tensor) -> None:
        parts = []
        for seat, observation in zip(self._seats, seen, strict=True):
            team = self._env.team[seat]
            for leaf in self._env.obs_layouts[team].leaves:
                values = observation
                for key in leaf.path:
                    values = values[key]
                parts.append(self._of(tables[team][leaf.key], seat).copy_(values))
        torch.cat([part.reshape(len(part), -1) for part in parts], 1, out=state)

    def _write_infos(self, infos: Sequence[dict[str, Tensor]]) -> None:
        for seat, info in zip(self._seats, infos, strict=True):
            for name in info.keys() & self.infos.keys():
                self._of(self.infos[name], seat).copy_(info[name].view(-1))

    def _of(self, column: Tensor, seat: int) -> Tensor:
        """A view of one agent's rows: [slots, ...] -> [worlds, ...]."""
        return column[seat :: len(self._seats)]

    def _take_arrays(self, device: torch.device) -> None:
        env = self._env
        self._pairs: list[tuple[np.ndarray, Tensor]] = []

        def tensor(array: np.ndarray) -> Tensor:
            self._pairs.append((array, torch.from_numpy(array).to(device)))
            return self._pairs[-1][1]

        for name in _COLUMNS:
            setattr(self, name, tensor(getattr(env, name)))
        for name in "obs", "final_obs":
            tables = {
                g: {k: tensor(v) for k, v in getattr(env, name)[g].items()} for g in env.groups
            }
            setattr(self, name, [tables[group] for group in env.group_of_team])
        self.masks = [tensor(mask) for mask in env.masks]
        self.infos = {name: tensor(array) for name, array in env.infos.items()}

    @contextlib.contextmanager
    def _own_generators(self) -> Iterator[None]:
        """VMAS keeps one set for all its batches, so an evaluation would reseed the training."""
        shared = self._simulator.vmas_random_state
        shared[:] = self._generators
        try:
            yield
        finally:
            self._generators = list(shared)


def _sparing_cards(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """VMAS seeds every card, so a batch on the CPU would make one in training repeat itself."""
    is_spared = device.type == "cpu" and torch.cuda.is_initialized()
    return torch.random.fork_rng([torch.cuda.current_device()] if is_spared else [])


def _sides(agents: Sequence[Any], scenario: str) -> Any:
    """VMAS marks adversaries, and its other scenarios are cooperative but for football."""
    if any(agent.adversary for agent in agents):
        return {agent.name: "adversary" if agent.adversary else "agent" for agent in agents}
    if ":" in scenario:  # the user's own
        return None
    return "teams" if scenario.lower() == "football" else "all"


def _make(
    scenario: str, worlds: int, max_steps: int, kwargs: dict[str, Any], device: torch.device
) -> Any:
    vmas = require("vmas", "vmas")
    names = [file.stem for file in Path(vmas.__path__[0], "scenarios").rglob("[!_]*.py")]
    if ":" not in scenario and scenario.lower() not in names:
        raise UsageError(f"VMAS has no scenario '{scenario}'.{suggest(scenario, names)}")
    fixed = {"num_envs": worlds, "seed": 0, "terminated_truncated": True, "clamp_actions": True}
    for name in kwargs.keys() & {*fixed, "device", "wrapper", "dict_spaces"}:
        raise UsageError(f"Forge sets VMAS's '{name}' itself. Take it out of env_kwargs.")
    made = import_object(scenario)() if ":" in scenario else scenario.lower()
    with warnings.catch_warnings(), _sparing_cards(device):
        warnings.filterwarnings("error", "Scenario kwargs")  # VMAS only warns of a misspelt one
        try:
            return vmas.make_env(made, max_steps=max_steps, device=device, **fixed, **kwargs)
        except (UserWarning, AssertionError) as error:
            raise UsageError(f"'{scenario}' refused env_kwargs {kwargs}: {error}") from None
