"""One swarm or many, and the parameter server through which many trade walkers."""

import functools
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from forge.cluster import Ascend, Cluster
from forge.cluster.closing import Closing
from forge.config import Config
from forge.errors import UsageError
from forge.search.pool import Pool
from forge.search.problems import EnvProblem
from forge.search.settings import CONTINUOUS_EPOCHS, open_cluster, read_settings
from forge.search.simulator import State, checked
from forge.search.swarm import Problem, Swarm, Walker, best_of, pay_for_time

_OUTCOMES = ("reward", "epochs", "truncated", "dead")
"""A search's outcome is the first of these that any swarm had."""


class ParameterServer:
    """Keeps the last packets of walkers, and the best walker in any so far."""

    def __init__(self, max_len: int, share_best: bool, rng: np.random.Generator) -> None:
        self.packets: deque[list[Walker]] = deque(maxlen=max_len)
        self.best: Walker | None = None
        self._share_best, self._rng = share_best, rng

    def exchange(self, packet: list[Walker]) -> list[Walker]:
        """Keep a packet, and answer with a random one."""
        if packet:
            self.packets.append(packet)
            self.best = best_of([self.best, *packet])
        if not self.packets:
            return []
        answer = list(self.packets[self._rng.integers(len(self.packets))])
        if self._share_best and self.best and self.best not in answer:
            answer[self._rng.integers(len(answer))] = self.best
        return answer


class Swarms(Closing):
    """Searches any problem. After `search_from`, `survivors` and `outcome` say how it went."""

    def __init__(
        self,
        make_problem: Callable[[], Problem],
        settings: SimpleNamespace,
        cluster: Cluster,
        seed: int,
    ) -> None:
        """It closes `cluster` in the end."""
        self._settings, self._cluster = settings, cluster
        self._rng = np.random.default_rng(Config.fields["seed"].read("seed", seed))
        self.survivors: list[Walker] = []
        self.outcome: str | None = None
        self._best: Walker | None = None
        self._best_dead: Walker | None = None
        try:
            self._swarms = Ascend(cluster, Swarm, [(make_problem, settings)] * settings.swarms)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._cluster.close()

    def search_from(self, root: Any, played: tuple[Any, float] | None = None) -> Walker:
        """Run the swarms from `root`, and give the best walker. `played` is as in `Swarm.start`."""
        settings, swarms = self._settings, self._swarms
        server = ParameterServer(settings.max_len, settings.share_best, self._rng)
        seeds = self._rng.integers(2**63, size=len(swarms)).tolist()
        swarms.call_each(Swarm.start, [(root, seed, played) for seed in seeds])
        calls, outcomes = swarms.start(Swarm.iterate, ()), set()
        while calls:
            # Whichever swarm is ready gets its answer and goes on; none waits for another.
            for call in swarms.ready(calls):
                calls.remove(call)
                exports, outcome = swarms.synchronize([call])[call.index]
                imports = server.exchange(exports) if len(swarms) > 1 else []
                outcomes.add(outcome)
                if outcome is None and "reward" not in outcomes:
                    calls += swarms.start(Swarm.iterate, imports, to=[call.index])
        living, bests, dead = zip(*swarms.call(Swarm.walkers_found), strict=True)
        self.survivors = [walker for walkers in living for walker in walkers]
        self._best, self._best_dead = best_of(bests), best_of(dead)
        self.outcome = next(outcome for outcome in _OUTCOMES if outcome in outcomes)
        return self.get_best()

    def get_best(self) -> Walker:
        """The walker with the most reward at any time in the last search, living or not."""
        if self._best is None:
            raise UsageError("There is no best walker yet. Call run() first.")
        return self._best


class Search(Swarms):
    """A swarm search in a pool's environment, by Fractal Monte Carlo.

    Other keywords are the settings that `forge plan --help` lists, such as `walkers` and `epochs`.
    In each iteration every walker plays a random legal action. Its fitness is its rescaled reward
    times its rescaled distance to another walker. It then becomes a copy of a living companion with
    the probability (companion's fitness - own) / own, and a dead walker always does.

    After `run`, `outcome` is "reward", "epochs", "truncated" or "dead".

    A lone swarm steps on the pool's workers. Several are actors, which trade walkers through a
    parameter server without waiting. So only a lone swarm or `ray="local"` repeats exactly.
    """

    def __init__(self, pool: Pool, seed: int = 0, **settings: Any) -> None:
        self._pool, recipe = pool, pool.recipe
        if recipe.slot is None:
            raise UsageError(
                f"A search steers one agent, and this environment has {len(pool.agents)}. "
                "Say who plays the rest with --others or Pool(others=...): random or a RUN."
            )
        if recipe.actions.dimensions:
            settings.setdefault("epochs", CONTINUOUS_EPOCHS)
        read = read_settings(settings, recipe.config)
        alone = read.swarms == 1
        stepper = pool.steps if alone else None
        problem = functools.partial(EnvProblem, recipe, read.dt, read.imitate, stepper)
        cluster = open_cluster("local" if alone else pool.ray, read.swarms, recipe.config)
        super().__init__(problem, read, cluster, seed)

    def run(self, state: State | None = None) -> Walker:
        """Search from `state`, by default the pool's current one, and give the best walker."""
        root = self._pool.get_state() if state is None else state
        return self.search_from(checked(root, self._pool.recipe.identity))

    def decide(self) -> Any:
        """The survivors' most common first action, with continuous parts averaged."""
        if not self.get_best().actions:
            raise UsageError("The search began in an ended state, so there is no action to play.")
        # An end can be the goal. Follow it if it paid more than surviving, or if all paths end.
        ending = self._best_dead
        if ending and self._outdoes_survivors(ending):
            return ending.actions[0]
        layout = self._pool.recipe.actions
        table = layout.allocate(len(self.survivors))
        for row, walker in enumerate(self.survivors):
            layout.write(table, row, walker.actions[0])
        # Whole choices are counted, since a mix of popular parts may be one that nobody tried.
        parts = [
            table[leaf.key].reshape(-1, leaf.size) for leaf in layout.leaves if leaf.categorical
        ]
        choices = np.hstack([np.zeros((len(self.survivors), 1)), *parts])
        _, rows, votes = np.unique(choices, axis=0, return_index=True, return_counts=True)
        winner = rows[self._rng.choice(np.flatnonzero(votes == votes.max()))]
        for leaf in layout.leaves:
            if not leaf.categorical:
                mean = table[leaf.key].mean(axis=0, dtype=float)
                table[leaf.key][winner] = mean if leaf.dtype.kind == "f" else np.rint(mean)
        return layout.read(table, winner)

    def _outdoes_survivors(self, ending: Walker) -> bool:
        if pay_for_time(self.survivors):  # they will go on paying, however far they have come
            deepest = min(self.survivors, key=lambda walker: walker.reward)
            return ending.reward >= deepest.reward
        return all(ending.reward > walker.reward for walker in self.survivors)
