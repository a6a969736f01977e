"""Multi-agent transformer (Wen et al., 2022): a side's actions as a sequence."""

import torch
from torch import Tensor, nn

from forge.algorithms.ppo import PPO
from forge.errors import UsageError
from forge.models.policy import Outputs, Policy, Spec, TeamInputs


class Attention(nn.Module):
    """One head, with a residual connection and layer normalisation."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.query, self.memory = nn.Linear(hidden, hidden), nn.Linear(hidden, 2 * hidden)
        self.norm = nn.LayerNorm(hidden)

    def forward(self, asking: Tensor, told: Tensor, visible: Tensor) -> Tensor:
        """asking [S, A, hidden], told [S, B, hidden], visible [S, A or 1, B] -> [S, A, hidden]"""
        keys, values = self.memory(told).chunk(2, 2)
        scores = self.query(asking) @ keys.transpose(1, 2) / keys.shape[2] ** 0.5
        return self.norm(asking + scores.masked_fill(~visible, -1e9).softmax(2) @ values)


class Transformer(Policy):
    """An encoder over a side's observations, and a decoder that picks its actions in turn."""

    by_team = autoregressive = True

    def __init__(self, spec: Spec, hidden: int = 64, recurrent: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.embed = nn.Sequential(
            nn.Linear(spec.input_size, hidden), nn.GELU(), nn.LayerNorm(hidden)
        )
        self.among_agents, self.feed = Attention(hidden), _mlp(hidden, hidden, hidden)
        self.value = _mlp(hidden + spec.critic_size, hidden, 1)
        self.embed_action = nn.Sequential(nn.Linear(spec.action_size, hidden), nn.GELU())
        self.start = nn.Parameter(torch.zeros(1, 1, hidden))
        self.to_earlier, self.head = Attention(hidden), _mlp(hidden, hidden, spec.action_size, 0.01)
        self.log_std = nn.Parameter(torch.full((spec.actions.dimensions,), -0.5))

    def forward(self, inputs: TeamInputs) -> Outputs:  # type: ignore[override]
        """Sides are padded to [S sides, A agents, ...]. Rows without an agent are never visible."""
        side, place = at = inputs.team, inputs.places()
        present = side.new_zeros(int(side.max()) + 1, int(place.max()) + 1, dtype=torch.bool)
        present[at] = True

        def padded(rows: Tensor) -> Tensor:
            return rows.new_zeros(*present.shape, rows.shape[1]).index_put(at, rows)

        seen = padded(self.embed(self.spec.flatten(inputs.obs)))
        seen = self.among_agents(seen, seen, present[:, None])
        seen = seen + self.feed(seen)
        value = self.value(torch.cat([seen[at], inputs.critic], 1))
        if inputs.actions is not None:
            return Outputs(self._decode(seen, padded(inputs.actions), slice(None))[at], value)
        actions = inputs.state.new_zeros(*present.shape, self.spec.action_size)
        params = inputs.state.new_zeros(len(side), self.spec.output_size)
        for turn in range(present.shape[1]):
            rows = torch.nonzero(place == turn)[:, 0]
            params[rows] = self._decode(seen, actions, slice(turn, turn + 1))[side[rows], 0].float()
            actions[side[rows], turn] = inputs.choose(rows, params[rows])
        return Outputs(params, value)

    def _decode(self, seen: Tensor, actions: Tensor, turns: slice) -> Tensor:
        """The params [S, turns, outputs] of some places, given the actions of the earlier ones."""
        sides, agents, _ = seen.shape
        done = seen + self.embed_action(actions)  # who has done what
        earlier = torch.cat([self.start.expand(sides, 1, -1), done[:, :-1]], 1)
        visible = torch.ones(1, agents, agents, dtype=torch.bool, device=seen.device).tril()
        means = self.head(self.to_earlier(seen[:, turns], earlier, visible[:, turns]))
        return torch.cat([means, self.log_std.expand(*means.shape[:2], -1)], 2)


class MAT(PPO):
    """The multi-agent transformer: PPO on each agent's action, given the actions before it.

    A side acts together, even deployed: a loaded agent plays through `act_batch`.
    """

    by_team = True
    policy_class = Transformer
    defaults = {"agent_index": True, "team_reward": 1.0, "lr": 2e-3}

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        if not getattr(policy, "autoregressive", False):
            name = type(policy).__name__
            raise UsageError(f"mat needs an autoregressive policy, and {name} is none. Use mappo.")
        return {}


def _mlp(inputs: int, hidden: int, outputs: int, gain: float = 1) -> nn.Sequential:
    last = nn.Linear(hidden, outputs)
    nn.init.orthogonal_(last.weight, gain)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), last)
