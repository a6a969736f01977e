"""JaxMARL's games under the PPO of `jitted_ppo`. Its package has the games, but no trainer."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.bench.job import Iterate, Iteration, Job, sizes
from experiments.bench.trainers.jitted_ppo import CORES, Seen, begin, update
from experiments.bench.venvs import ROOT

PACKAGES = ("jaxmarl", "jax", "optax")
COMPILED = ROOT / "runs/bench/jax"

# jaxmarl is imported late, since that fixes the number of JAX's devices.


class Spread:
    """One world of simple_spread. Its arrays have a row for each agent."""

    truncates = True
    """Whether a value follows an episode's end. JaxMARL's script has none, and learns slower."""

    def __init__(self) -> None:
        import jaxmarl

        # It counts after it checks, so this gives the 25 ticks of mpe2 and of Forge.
        self.env = jaxmarl.make("MPE_simple_spread_v3", max_steps=24)

    def reset(self, key: jax.Array) -> tuple[Any, Seen]:
        obs, state = self.env.reset(key)
        return state, self.look(obs, state)

    def step(self, key: jax.Array, state: Any, actions: jax.Array) -> tuple[Any, ...]:
        """The next state, what is `Seen` in it, the rewards, and for whom the episode is over."""
        named = dict(zip(self.env.agents, actions, strict=True))
        obs, state, rewards, over, _ = self.env.step(key, state, named)
        ended = jnp.full(len(actions), over["__all__"])
        return state, self.look(obs, state), self.stack(rewards), ended

    def look(self, obs: dict[str, jax.Array], state: Any) -> Seen:
        agents, actions = self.env.num_agents, self.env.action_space(self.env.agents[0]).n
        return Seen(self.stack(obs), jnp.zeros((agents, 0)), jnp.ones((agents, actions), bool))

    def stack(self, by_agent: dict[str, jax.Array]) -> jax.Array:
        return jnp.stack([by_agent[agent] for agent in self.env.agents])


class Smax(Spread):
    """One battle, with MAPPO's inputs: the agent's index, and the state for the critic."""

    truncates = False

    def __init__(self, map_name: str) -> None:
        from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario

        rules = {"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"}
        self.env = HeuristicEnemySMAX(scenario=map_name_to_scenario(map_name), **rules)

    def look(self, obs: dict[str, jax.Array], state: Any) -> Seen:
        agents = self.env.num_agents
        own = jnp.hstack([self.stack(obs), jnp.eye(agents)])
        legal = self.stack(self.env.get_avail_actions(state)) > 0
        return Seen(own, jnp.tile(obs["world_state"], (agents, 1)), legal)


@contextlib.contextmanager
def start(job: Job) -> Iterator[tuple[Iterate, dict]]:
    config, devices = job.config, job.layout["devices"]
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_compilation_cache_dir", str(COMPILED))
    family, name = config.env.split(":")
    game = Smax(name) if family == "smax" else Spread()

    first = functools.partial(begin, config, game, config.envs // devices)
    learner = jax.pmap(first, CORES)(np.full(devices, config.seed))
    updating = jax.pmap(functools.partial(update, config, game), CORES, donate_argnums=0)
    compiled = updating.lower(learner).compile()
    env_steps = config.envs // devices * devices * config.horizon

    def iterate() -> Iteration:
        nonlocal learner
        learner, sums = compiled(learner)
        returns, episodes = (float(np.asarray(one).sum()) for one in sums)
        mean_return = returns / episodes if episodes else None
        return Iteration(env_steps * game.env.num_agents, mean_return, env_steps)

    yield iterate, sizes([tensor.shape[1:] for tensor in jax.tree.leaves(learner.weights)])
