"""Where roles run: in this process, on a private Ray, or on a cluster. Ray is imported on use."""

from forge.cluster.ascend import Ascend
from forge.cluster.calls import Lost
from forge.cluster.cluster import Cluster
from forge.cluster.timing import runtime

__all__ = ["Ascend", "Cluster", "Lost", "runtime"]
