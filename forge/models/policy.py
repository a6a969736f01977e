"""The policy contract."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from forge.models.claims import definer, withdraw
from forge.spaces import ActionLayout, Layout, Leaf, Table, describe, rebuild

INDEX_KEY = "agent_index"
CRITIC_KEY = "@critic"
TEAM_KEY = "@team"
ENCODED_KEY = "@encoded"
ACTIONS_KEY = "@actions"
_FAST_PATHS = ("fast_pass", "fast_encode", "can_unroll", "is_stock")
Chooser = Callable[[Tensor, Tensor], Tensor]
"""As `TeamInputs.choose`."""
_SPACES = ("observation_space", "action_space")


@dataclass(frozen=True)
class Spec:
    """The spaces and sizes that a policy is built from."""

    observation_space: spaces.Space
    """One agent's Gymnasium space, without its action mask."""
    action_space: spaces.Space
    """One agent's Gymnasium space."""
    population: str = "0"
    """The population's name."""
    critic_size: int = 0
    """Width of `Inputs.critic`; 0 without a centralised critic."""
    indices: int = 0
    """How many values `obs["agent_index"]` takes; 0 when it is not an input."""
    coalition: tuple["Spec", ...] = field(default=(), compare=False, repr=False)
    """The specs of the populations that its algorithm learns from together, with its own."""

    @cached_property
    def observations(self) -> Layout:
        """The layout of the observation space."""
        return Layout(self.observation_space)

    @cached_property
    def actions(self) -> ActionLayout:
        """The layout of the action space.

        It has `branches`, the number of choices of each discrete part; their sum `logits`; and the
        `dimensions` of the Box parts.
        """
        return ActionLayout(self.action_space)

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        """The entries of `Inputs.obs`, each with `key`, `shape`, `dtype`, `low` and `high`."""
        if not self.indices:
            return self.observations.leaves
        index = Layout(spaces.Dict({INDEX_KEY: spaces.Discrete(self.indices)}))
        return self.observations.leaves + index.leaves

    @property
    def input_size(self) -> int:
        """Width of `flatten(obs)`."""
        return sum(map(flat_size, self.leaves))

    @property
    def output_size(self) -> int:
        """Width of `Outputs.params`."""
        return self.actions.logits + 2 * self.actions.dimensions

    @property
    def action_size(self) -> int:
        """Width of `Batch.actions`."""
        return self.actions.logits + self.actions.dimensions

    @property
    def others_size(self) -> int:
        """Width of `Joint.others`: the coalition's widest action for each agent index."""
        return max(1, self.indices) * max(one.action_size for one in self.coalition or [self])

    def flatten(self, obs: dict[str, Tensor]) -> Tensor:
        """All of an observation as floats [N, input_size]: categories one-hot, pixels in 0..1."""
        return flatten(self.leaves, obs)


def spec_to_json(spec: Spec) -> dict[str, Any]:
    values = {one.name: getattr(spec, one.name) for one in fields(spec) if one.compare}
    return values | {key: describe(values[key]) for key in _SPACES}


def spec_from_json(saved: dict[str, Any]) -> Spec:
    rebuilt = {key: rebuild(saved[key]) for key in _SPACES}
    return Spec(**{**saved, **rebuilt})


@dataclass
class Inputs:
    """What a policy gets: one step of N agents."""

    obs: dict[str, Tensor]
    """[N, ...] by key. Filtered entries are float32, and the others keep their dtype.

    A plain space has the key "obs", and a nested one keys such as "sensors.0". A `Sequence` is [N,
    max_items, 1 + features]: each row is a 1 and then the item's parts in sorted key order, with
    categories one-hot. The rows after the last item are zero.
    """
    state: Tensor
    """[N, state_size], zeros at birth."""
    critic: Tensor
    """[N, critic_size]. For the value only: it is a constant where the policy is deployed."""


@dataclass
class TeamInputs(Inputs):
    """What a policy with `by_team` gets: `Inputs` for whole teams.

    A team here is the agents of one side, in one world, that act at one tick and are played by this
    population.
    """

    team: Tensor
    """[N], counted from 0, and equal for the agents of one side in one world at one tick."""
    actions: Tensor | None = None
    """For an `autoregressive` policy, what was played [N, action_size]. It is None in acting."""
    _chooser: Chooser | None = None

    def choose(self, rows: Tensor, params: Tensor) -> Tensor:
        """The actions [K, action_size] of some `rows` [K], given their params [K, output_size]."""
        if self.actions is not None:
            return self.actions[rows]
        assert self._chooser is not None
        return self._chooser(rows, params)

    def places(self) -> Tensor:
        """Each row's place in its team [N], from 0: by agent index, or else in order."""
        team, sizes = self.team, self.team.bincount()
        order = agent_indices(self.obs, team).argsort(stable=True)
        order = order[team[order].argsort(stable=True)]
        return order.argsort() - (sizes.cumsum(0) - sizes)[team]

    def mates(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """`values` [N, ...] of each row's teammates: [N, K, ...], and which are present [N, K].

        K is the size of the largest team here. The absent, and the agent itself, are zeros.
        """
        team, sizes = self.team, self.team.bincount()
        place = team.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[team]
        places = torch.arange(int(sizes.max()), device=team.device)
        present = (places < sizes[team, None]) & (places != place[:, None])
        by_team = values.new_zeros(len(sizes), len(places), *values.shape[1:])
        theirs = by_team.index_put((team, place), values).index_select(0, team)
        return theirs * present.view(*present.shape, *[1] * (values.dim() - 1)), present


@dataclass
class Outputs:
    """What a policy gives for N agents: action parameters and values."""

    params: Tensor
    """[N, output_size]: every branch's logits, then the means, then the log deviations.

    Parts are in sorted key order. A Box action is drawn from a Gaussian whose -1..1 spans the
    bounds, and is clipped to them.
    """
    value: Tensor
    """[N] or [N, 1]. A loss gets it in the rewards' own units."""
    state: Tensor | None = None
    """[N, state_size], from a recurrent policy."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """Anything [N, ...] that `Sword.loss` should see."""


class Passed(NamedTuple):
    """A policy's `Outputs` as arrays, and the way back to its weights."""

    params: np.ndarray
    value: np.ndarray
    state: np.ndarray
    backward: Callable[[np.ndarray, np.ndarray], list[tuple[Tensor, np.ndarray]]]
    """From a loss's derivatives by `params` and `value`, each parameter with its own, flat."""


FastPass = Callable[[Table, np.ndarray, Sequence[int], bool], Passed]
"""Takes filtered observations, first states, `steps` as `GRU.forward` does, and whether
`backward` will be called."""


class Policy(nn.Module):
    """The base of policies: a torch module from `Inputs` to `Outputs`.

    Masking, sampling, resetting the state at birth and training through time are done for you. A
    class named in `--policy` is called with a `Spec`, and with those of `hidden`, `recurrent`,
    `encode_entities` and `activation` that it has keywords for.

    `fast_pass`, `fast_encode` and `can_unroll` are optional fast paths. A subclass of a default
    policy keeps them unless it overrides `forward` or another method of its base. A layer that is
    swapped or hooked is always called, by torch.
    """

    state_size: int = 0
    """The width of its memory. Set it to be recurrent."""
    reads_raw: bool = False
    """Set it to get observations as they come, whatever `filter_observations` says."""
    by_team: bool = False
    """Set it to get `TeamInputs`, and to let an agent's outputs depend on its team's inputs."""
    autoregressive: bool = False
    """Set it with `by_team` to let an agent's params depend on the actions of earlier agents.

    In acting it gets those from `inputs.choose`, and must give the params that it chose with."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _withdraw_fast_paths(cls)

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        _withdraw_fast_paths(type(self))  # again, since a decorator may have replaced a method

    def forward(self, inputs: Inputs) -> Outputs:
        """The outputs for one step of N agents. It must not edit its inputs in place."""
        raise NotImplementedError

    # Optional fast paths. A subclass inherits them unless it overrides `forward`, or another method
    # of the class that defines them. Each must decline once a layer is swapped or hooked.

    def fast_pass(self, half: bool) -> FastPass | None:
        """The policy under its present weights, on arrays, without torch's cost per call.

        `half` asks for bfloat16. None leaves the work to `forward`.
        """
        return None

    def fast_encode(self, obs: dict[str, Tensor]) -> Tensor | None:
        """A first stage without weights, whose result `forward` takes as `obs[ENCODED_KEY]`."""
        return None

    def can_unroll(self) -> bool:
        """Whether `forward(inputs, steps)` runs through many steps, as `GRU.forward` does."""
        return False

    def is_stock(self) -> bool:
        """Whether it is one of Forge's own networks, with its own layers and no hook.

        Its outputs for a row then depend on that row and on its parameters only.
        """
        return False


def _withdraw_fast_paths(cls: type) -> None:
    for path in _FAST_PATHS:
        members = vars(definer(cls, path))
        methods = {name for name, one in members.items() if inspect.isfunction(one)}
        hooks = methods - {"__init__", *_FAST_PATHS} | {"forward", "__call__"}
        withdraw(cls, path, hooks, getattr(Policy, path))


def agent_indices(obs: dict[str, Tensor], like: Tensor) -> Tensor:
    """The agents' indices [N]. Without `agent_index` they are all 0."""
    return obs[INDEX_KEY] if INDEX_KEY in obs else torch.zeros_like(like)


def is_image(leaf: Leaf) -> bool:
    """Whether a leaf is a picture: a grid of bytes up to 255, or any large grid with channels."""
    if leaf.categorical or len(leaf.shape) not in (2, 3):
        return False
    side = sorted(leaf.shape)[-2]
    return (_is_pixels(leaf) and side >= 8) or (len(leaf.shape) == 3 and side >= 32)


def flat_size(leaf: Leaf) -> int:
    return int(leaf.choices.sum()) if _is_one_hot(leaf) else leaf.size


def flatten(leaves: tuple[Leaf, ...], obs: dict[str, Tensor]) -> Tensor:
    """The given leaves of an observation side by side, float32 [N, sum of flat sizes]."""
    parts = []
    for leaf in leaves:
        values = obs[leaf.key].reshape(-1, leaf.size)
        if _is_one_hot(leaf):
            columns = values.long() + _first_columns(leaf, values.device)
            zeros = torch.zeros(values.shape[0], flat_size(leaf), device=values.device)
            parts.append(zeros.scatter(1, columns, 1.0))
        elif values.dtype == torch.uint8 and _is_pixels(leaf):
            parts.append(values / 255)
        else:
            parts.append(values.float())
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def flat_array(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """One leaf's part of `flatten` as an array [N, flat size], not yet as float32."""
    values = values.reshape(-1, leaf.size)
    if _is_one_hot(leaf):
        flat = np.zeros((len(values), flat_size(leaf)), np.float32)
        flat[np.arange(len(values))[:, None], values + leaf.offsets] = 1
        return flat
    return values / np.float32(255) if values.dtype == np.uint8 and _is_pixels(leaf) else values


def _first_columns(leaf: Leaf, device: torch.device) -> Tensor:
    """A leaf's `offsets` as a tensor. It stays on a GPU, for a CUDA graph's sake."""
    columns = leaf.offsets
    if device.type == "cpu":
        return torch.as_tensor(columns)
    return _on_device(tuple(columns.tolist()), device)


@cache
def _on_device(numbers: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(numbers, device=device)


def _is_pixels(leaf: Leaf) -> bool:
    return leaf.dtype == np.uint8 and leaf.high.flat[0] == 255


def _is_one_hot(leaf: Leaf) -> bool:
    # MultiBinary is its own encoding.
    return leaf.categorical and not (leaf.dtype == np.int8 and (leaf.high == 1).all())


def has_critic_input(obs: Mapping[str, Any], size: int) -> bool:
    """Whether `obs` holds a critic's input of that size. A deployed policy gets zeros instead."""
    return CRITIC_KEY in obs and obs[CRITIC_KEY].shape[1] == size
