"""The survival world as a PettingZoo ParallelEnv, for other trainers."""

from typing import Any

from forge.envs.compiled.parallel import ParallelWorld
from forge.envs.survival.world import Survival


def parallel_env(**kwargs: Any) -> "ParallelSurvival":
    """One world. It takes the keywords of `ParallelSurvival`, `Survival` and `Rules`."""
    return ParallelSurvival(**kwargs)


class ParallelSurvival(ParallelWorld):
    """Each life has a fresh id, "team_member_life", so there is no `possible_agents`.

    With `fixed_agents`, an agent is a slot, "team_member". One without an action stays where it is.
    """

    metadata = ParallelWorld.metadata | {"name": "forge_survival_v0"}

    def __init__(
        self,
        max_cycles: int | None = None,
        fixed_agents: bool = False,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(Survival(**kwargs), max_cycles, fixed_agents, render_mode, any_action=True)
