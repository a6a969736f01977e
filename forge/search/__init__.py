"""Step environments from saved states in parallel, and plan with swarms of walkers."""

from forge.search.planner import Plan, minimize, plan
from forge.search.pool import Batch, Pool
from forge.search.search import Search
from forge.search.simulator import State
from forge.search.swarm import Walker

__all__ = ["Batch", "Plan", "Pool", "Search", "State", "Walker", "minimize", "plan"]
