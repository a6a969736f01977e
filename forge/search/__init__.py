"""Step environments from saved states in parallel, and plan with swarms of walkers."""

from forge.search.planner import Plan, minimize, plan
from forge.search.pool import Pool, Steps
from forge.search.search import Search
from forge.search.simulator import State
from forge.search.swarm import Walker

__all__ = ["Plan", "Pool", "Search", "State", "Steps", "Walker", "minimize", "plan"]
