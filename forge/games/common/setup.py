"""What the compiled games' constructors and presets share."""

from typing import Any

from gymnasium import spaces

from forge.config import Setting
from forge.envs.base import Team

PPO = {"epochs": 1, "minibatches": 4, "optimizer": "soap", "filter_observations": False}
"""Each row is learned from once, since a compiled world's step costs far less than a gradient."""
REPLAY = {"envs": 128, "minibatches": 4, "replay_ratio": 1.5, "replay_size": 100_000, "lr": 4e-3}
"""For the same reason few rows are replayed. Values need more updates than policies: fewer envs."""
SHARED_MADDPG = REPLAY | {"mapping": "spaces", "replay_ratio": 1.0, "actor_lr": 0.3}
"""Networks of each agent's own would take about twice as long."""
SCHEDULES = {"anneal_steps": 1.0, "shaping_steps": 0.5, "explore_steps": 0.2}
"""As the papers do, they stretch over the run's budget."""


def for_replayed_q(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Entries of `by_algorithm` that give these settings to the Q-learners with a replay."""
    return dict.fromkeys(("iql", "vdn", "qmix"), settings)


def team_of(agents: int, observations: spaces.Space, actions: spaces.Space) -> Team:
    """One team, whose agents have the originals' names, so that one policy plays in both."""
    return Team("agent", observations, actions, [f"agent_{number}" for number in range(agents)])


def whole(name: str, value: Any, low: int, high: int | None = None) -> int:
    """A keyword's value as a whole number in that range, or a UsageError."""
    return Setting(int, low, "", low=low, high=high).read(name, value)


def flag(name: str, value: Any) -> bool:
    """A keyword's value as a bool, or a UsageError."""
    return Setting(bool, False, "").read(name, value)
