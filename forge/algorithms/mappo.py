"""Multi-agent PPO (Yu et al., 2022)."""

from forge.algorithms.ppo import PPO


class MAPPO(PPO):
    """PPO with the agent's index, and a critic that sees the state or else all observations."""

    defaults = {"critic": "auto", "agent_index": True}
