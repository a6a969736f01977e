"""The survival world as a PettingZoo ParallelEnv, for other trainers."""

from typing import Any

from forge.envs.compiled.parallel import ParallelWorld
from forge.envs.survival.world import Survival


def parallel_env(
    max_cycles: int | None = None,
    fixed_agents: bool = False,
    render_mode: str | None = None,
    **settings: Any,
) -> ParallelWorld:
    """One survival world as a PettingZoo ParallelEnv, with masks in its infos.

    `settings` are the keywords of `Survival`, and `max_cycles` truncates every agent. Each life has
    a fresh id, "team_member_life", so there is no `possible_agents`. With `fixed_agents`, an agent
    is a slot, "team_member", whose deaths show only in its reward and info. One without an action
    stays where it is.
    """
    world = Survival(**settings)
    env = ParallelWorld(world, max_cycles, fixed_agents, render_mode, any_action=True)
    env.metadata = env.metadata | {"name": "forge_survival_v0"}
    return env
