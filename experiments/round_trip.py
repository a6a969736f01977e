"""Measure what a call on a worker costs, for docs/guides/clusters.md.

python experiments/round_trip.py [--ray remote] [--floats 250000]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

from forge.cluster import Ascend, Cluster

BURST = 10


class Echo:
    def __init__(self, floats: int) -> None:
        self.gradient = np.ones(floats, np.float32)

    def nothing(self) -> None:
        return None

    def exchange(self, weights: np.ndarray) -> np.ndarray:
        return self.gradient


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats + 5):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[5:])


def burst(ascend: Ascend) -> None:
    """Queued calls overlap their latency, and leave what each one costs."""
    ascend.synchronize([call for _ in range(BURST) for call in ascend.distribute("nothing")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ray", choices=("default", "remote"), default="default")
    parser.add_argument("--floats", type=int, default=250_000, help="in the weights")
    parser.add_argument("--repeats", type=int, default=200)
    options = parser.parse_args()
    weights = np.ones(options.floats, np.float32)

    def measure(work: Callable[[], object]) -> float:
        return median_seconds(work, options.repeats)

    with Cluster(options.ray) as cluster:
        pair = Ascend(cluster, Echo, [(options.floats,)] * 2)
        # On a cluster, the second actor is on another node if there is one.
        latency = measure(lambda: pair.step("nothing", to=[1]))
        loaded = measure(lambda: pair.step("exchange", weights, to=[1]))
        per_call = measure(lambda: burst(pair)) / (BURST * len(pair))
    bandwidth = 2 * weights.nbytes / max(loaded - latency, 1e-6)
    add = measure(lambda: weights + weights)

    print(f"weights or one gradient {weights.nbytes / 1e6:8.2f} MB")
    print(f"empty round trip        {latency * 1e3:8.2f} ms")
    print(f"one call among many     {per_call * 1e3:8.2f} ms")
    print(f"transfer                {bandwidth / 1e6:8.0f} MB/s")
    print(f"adding two gradients    {add * 1e3:8.2f} ms")


if __name__ == "__main__":
    main()
