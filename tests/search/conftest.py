import pytest

from forge.cluster import Cluster


@pytest.fixture(scope="module")
def on_ray():
    """Pools and searches made while it is open share this Ray."""
    with Cluster("default") as cluster:
        yield cluster
