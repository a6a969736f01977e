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
    """One world, with the `settings` of `Survival` and `Rules`.

    Each life has a fresh id, "team_member_life". With `fixed_agents`, an agent is a slot,
    "team_member". One without an action stays where it is.
    """
    world = Survival(**settings)
    env = ParallelWorld(world, max_cycles, fixed_agents, render_mode, any_action=True)
    env.metadata = env.metadata | {"name": "forge_survival_v0"}
    return env
