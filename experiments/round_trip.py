"""Measure the parts of the cost model in docs/clusters.md, and project it to many realms.

python experiments/round_trip.py [--ray remote] [--floats 250000] [--rounds 4] [--fan-in 8]
"""

import argparse
import math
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


def tree(realms: int, fan_in: int) -> list[int]:
    """How many values there are at each level of the sum. The driver receives the last."""
    widths = [realms]
    while widths[-1] > fan_in:
        widths.append(math.ceil(widths[-1] / fan_in))
    return widths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ray", choices=("default", "remote"), default="default")
    parser.add_argument("--floats", type=int, default=250_000, help="in the weights")
    parser.add_argument("--rounds", type=int, default=4, help="gradient rounds per update")
    parser.add_argument("--fan-in", type=int, default=8)
    parser.add_argument("--cores-per-node", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=200)
    options = parser.parse_args()
    weights = np.ones(options.floats, np.float32)
    size, rounds, fan_in = weights.nbytes, options.rounds, options.fan_in

    def measure(work: Callable[[], object]) -> float:
        return median_seconds(work, options.repeats)

    with Cluster(options.ray) as cluster:
        pair = Ascend(cluster, Echo, [(options.floats,)] * 2)
        # On a cluster, the second actor is on another node if there is one.
        latency = measure(lambda: pair.step("nothing", to=[1]))
        loaded = measure(lambda: pair.step("exchange", weights, to=[1]))
        per_call = measure(lambda: burst(pair)) / (BURST * len(pair))
        both = measure(lambda: pair.total("exchange", weights, add=sum, fan_in=fan_in))
    bandwidth = 2 * size / max(loaded - latency, 1e-6)
    add = measure(lambda: weights + weights)

    print(f"S  weights or one gradient   {size / 1e6:8.2f} MB")
    print(f"L  empty round trip          {latency * 1e3:8.2f} ms")
    print(f"c  one call among many       {per_call * 1e3:8.2f} ms")
    print(f"B  transfer                  {bandwidth / 1e6:8.0f} MB/s")
    print(f"a  adding two gradients      {add * 1e3:8.2f} ms")
    print(f"   one round with two actors {both * 1e3:8.2f} ms")
    print(f"\nPer update of {rounds} gradient rounds, fan-in {fan_in} (projected, not run):")
    print("realms  round trips  calls  driver out MB  driver in MB  in, no tree  seconds")
    for realms in (100, 1000):
        widths, nodes = tree(realms, fan_in), math.ceil(realms / options.cores_per_node)
        # Collecting and loading the weights are two more requests, with small answers.
        trips, calls = (rounds + 2) * len(widths), (rounds + 2) * sum(widths)
        sent, received = (rounds + 1) * nodes * size, rounds * widths[-1] * size
        terms = rounds * ((len(widths) - 1) * fan_in + widths[-1])
        seconds = trips * latency + calls * per_call + sent / bandwidth
        seconds += terms * (size / bandwidth + add)
        print(
            f"{realms:6}  {trips:11}  {calls:5}  {sent / 1e6:13.0f}  {received / 1e6:12.0f}"
            f"  {rounds * realms * size / 1e6:11.0f}  {seconds:7.2f}"
        )


if __name__ == "__main__":
    main()
