"""Where roles run: in this process, on a private Ray, or on a cluster. Ray is imported on use."""

from forge.cluster import generators
from forge.cluster.ascend import Ascend
from forge.cluster.calls import Call, Lost
from forge.cluster.cluster import Cluster
from forge.cluster.machine import available_memory, tree_memory, usable_cores
from forge.cluster.timing import runtime, take_times

__all__ = [
    "Ascend",
    "Call",
    "Cluster",
    "Lost",
    "available_memory",
    "generators",
    "runtime",
    "take_times",
    "tree_memory",
    "usable_cores",
]
