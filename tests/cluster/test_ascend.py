"""Ascend behaves the same in this process and on a private Ray."""

import logging
import os
import random
import sys
import threading
import traceback

import numpy as np
import psutil
import pytest

from forge import generators
from forge.cluster import Ascend, Cluster, Lost
from forge.cluster.cluster import object_store_bytes, require_cores
from forge.cluster.connection import head_start
from forge.config.importing import import_object
from forge.errors import EnvError, UsageError
from tests.cluster.disciples import Picky, Pupil, term


@pytest.fixture(scope="module")
def on_ray():
    with head_start(["forge.cluster.host"]), Cluster("default") as cluster:
        yield cluster


@pytest.fixture(scope="module", params=["local", "default"])
def cluster(request):
    with Cluster("local") as local:
        yield local if request.param == "local" else request.getfixturevalue("on_ray")


@pytest.fixture(scope="module")
def pupils(cluster):
    """Shared by the tests that harm nobody, and more than a small machine has cores."""
    with Ascend(cluster, Pupil, numbered(5), seeds=range(5)) as ascend:
        yield ascend


def numbered(count):
    return [(number,) for number in range(count)]


def tree_sum(terms, fan_in):
    while len(terms) > fan_in:
        terms = [sum(terms[start : start + fan_in]) for start in range(0, len(terms), fan_in)]
    return sum(terms)


def assert_gone(pid):
    if psutil.pid_exists(pid):
        assert not psutil.wait_procs([psutil.Process(pid)], timeout=20)[1]


def test_shared_and_own_arguments_reach_the_chosen_disciples(pupils):
    results = pupils.step("echo", "all", each={3: ("c",), 1: ("a", "b")}, to=[3, 1])
    assert list(results.items()) == [(1, (1, "all", "a", "b")), (3, (3, "all", "c"))]
    assert pupils.step("echo", to=[]) == {}
    assert (len(pupils), pupils.living) == (5, [0, 1, 2, 3, 4])


def test_large_values_in_queued_calls_do_not_mix(pupils):
    sent = [np.full((300 - 50 * k, 200), k, np.float32).T for k in range(5)] * 2
    calls = [pupils.distribute("echo", array, each=[(array + 1,)] * 5) for array in sent]
    for array, batch in zip(sent, calls, strict=True):
        for index, (number, shared, own) in pupils.synchronize(batch).items():
            assert number == index
            assert np.array_equal(shared, array) and np.array_equal(own, array + 1)


def test_memory_in_transit_stays_flat(pupils, cluster):
    from forge.cluster.transport.shared_files import bytes_in_files

    array = term(0)
    pupils.step("echo", array)
    before = bytes_in_files()
    for _ in range(40):
        pupils.step("echo", array)
    assert bytes_in_files() - before <= 12 * array.nbytes
    assert (object_store_bytes(cluster) > 0) == (cluster.mode == "default")


def test_each_disciple_draws_from_its_own_generators(pupils):
    outer = random.getstate()
    drawn = [pupils.step("draw") for _ in range(2)]
    assert random.getstate() == outer
    for index in range(5):
        with generators.seeded(index):
            alone = Pupil(index)
            assert [draws[index] for draws in drawn] == [alone.draw(), alone.draw()]
    saved = pupils.step("state")
    following = pupils.step("draw")
    pupils.step("apply", generators.set_state, each=[(saved[index],) for index in range(5)])
    assert pupils.step("draw") == following


@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [("key", KeyError, "'missing'"), ("env", EnvError, "bad shape"), ("picky", Picky, "1 and 2")],
)
def test_an_exception_keeps_its_type_message_and_traceback(pupils, kind, error, message):
    with pytest.raises(error) as caught:
        pupils.step("fail", kind, tolerate=kind == "env")
    assert type(caught.value) is error and str(caught.value) == message
    assert ", in fail\n" in "".join(traceback.format_exception(caught.value))
    assert not pupils.failures and len(pupils.step("echo")) == 5


@pytest.mark.parametrize("fan_in", [2, 3, 8])
def test_total_groups_the_same_everywhere(pupils, fan_in):
    expected = tree_sum([term(number) for number in range(5)], fan_in)
    assert np.array_equal(pupils.total("term", add=sum, fan_in=fan_in), expected)


def test_the_caller_adds_at_most_fan_in_values(pupils):
    nested = pupils.total("echo", add=list, fan_in=2)
    assert nested == [[[(0,), (1,)], [(2,), (3,)]], [[(4,)]]]


@pytest.mark.parametrize("fan_in", [2, 3, 4, 16])
def test_sixteen_disciples_sum_in_a_tree(fan_in):
    terms = [term(number) for number in range(16)]
    with Cluster("local") as cluster:
        ascend = Ascend(cluster, Pupil, numbered(16))
        total = ascend.total("term", add=sum, fan_in=fan_in)
        assert np.array_equal(total, tree_sum(terms, fan_in))
        assert np.array_equal(total, sum(terms)) == (fan_in == 16)
        np.testing.assert_allclose(total, np.sum(terms, axis=0, dtype=np.float64), atol=0.05)
        total = ascend.total("term", 4, add=sum, fan_in=fan_in, tolerate=True)
        assert np.array_equal(total, tree_sum(terms[:4] + terms[5:], fan_in))


def test_a_tolerated_failure_is_left_out_until_replaced(cluster):
    with Ascend(cluster, Pupil, [(0, KeyError("unbuilt"))]) as ascend:
        stale = ascend.distribute("echo")
        assert ascend.total("echo", add=list, fan_in=2, tolerate=True) is None
        assert str(ascend.failures[0]) == "'unbuilt'"
        assert ascend.living == [] and ascend.step("echo", to=[0]) == {}
        ascend.replace(0, (7,), seed=1)
        assert ascend.synchronize(stale, tolerate=True) == {}
        assert ascend.step("echo") == {0: (7,)} and not ascend.failures
        ascend.replace(0, (0, UsageError("bad flag")))
        with pytest.raises(UsageError, match=r"^bad flag$"):
            ascend.step("echo", tolerate=True)


def test_workers_get_the_path_and_files_of_the_driver(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "late_neighbour.py").write_text("VALUE = 5")
    (tmp_path / "mine.py").write_text(
        "class Mine:\n"
        "    def read(self):\n"
        "        import late_neighbour\n"
        "        return late_neighbour.VALUE, self\n"
    )
    mine = import_object(f"{tmp_path}/mine.py:Mine")
    with Ascend(cluster, mine, [()]) as ascend:
        value, copy = ascend.step("read")[0]
    assert value == 5 and type(copy) is mine


def test_threads_are_capped(pupils):
    def counts():
        import threadpoolctl

        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    assert pupils.step("apply", counts, to=[0]) == {0: {1}}


def test_too_many_actors_is_a_warning(cluster, caplog):
    with caplog.at_level(logging.WARNING):
        require_cores(cluster, cluster.cores)
        assert not caplog.records
        require_cores(cluster, cluster.cores + 1)
    assert f"{cluster.cores + 1} workers share {cluster.cores} cores" in caplog.text


def test_queued_calls_are_timed_one_by_one_and_a_hang_ends(on_ray, monkeypatch):
    from forge.cluster.actors import FIRST_TIME_SECONDS

    with Ascend(on_ray, Pupil, numbered(2), timeout=1.5) as ascend:
        pids = ascend.pids()
        monkeypatch.setitem(FIRST_TIME_SECONDS, "call", 0.2)
        hung = ascend.distribute("sleep", 1000, to=[0]) + ascend.distribute("echo", to=[0])
        queued = [ascend.distribute("sleep", 0.4, to=[1])[0] for _ in range(5)]
        assert ascend.ready(queued[::-1], 2)[:2] == queued[:2]
        assert ascend.synchronize(hung + queued, tolerate=True) == {1: 0.4}
        assert isinstance(ascend.failures[0], Lost) and "hung" in str(ascend.failures[0])
        assert_gone(pids[0])


def test_nested_actors_are_tolerated_and_die_with_their_owner(on_ray):
    with Ascend(on_ray, Pupil, numbered(1)) as ascend:
        inner = ascend.step("recruit", on_ray)[0]
        assert ascend.step("relay", "echo") == {0: (10,)}
        with pytest.raises(EnvError):
            ascend.step("relay", "fail", "env", tolerate=True)
        with pytest.raises(Lost, match="died during die"):
            ascend.step("die")
        assert_gone(inner)
        ascend.replace(0, (0,))
        ascend.step("recruit", on_ray)
        assert ascend.step("relay", "die", tolerate=True) == {}
        assert isinstance(ascend.failures[0], Lost)


def test_a_death_in_the_middle_of_a_tree_costs_only_that_term(on_ray):
    with Ascend(on_ray, Pupil, numbered(3)) as ascend:
        victim = ascend.pids()[0]

        def add(terms):
            if os.getpid() == victim:
                os._exit(1)
            return sum(terms)

        total = ascend.total("term", add=add, fan_in=2, tolerate=True)
        assert np.array_equal(total, term(1) + term(2)) and list(ascend.failures) == [0]


def test_impossible_requests_are_refused(on_ray):
    with pytest.raises(UsageError, match="GPUs"):
        Ascend(on_ray, Pupil, numbered(1), gpus=on_ray.gpus + 1)
    with pytest.raises(UsageError, match="cannot be sent"):
        Ascend(on_ray, Pupil, [(threading.Lock(),)])


def test_clusters_share_the_private_ray(on_ray):
    with Cluster("default") as second:
        ascend = Ascend(second, Pupil, numbered(1))
        pid = ascend.pids()[0]
    second.close()
    assert_gone(pid)
    with pytest.raises(UsageError, match="closed"):
        ascend.step("echo")
    assert sys.modules["ray"].is_initialized()


def test_a_gpu_that_is_not_free_is_refused(on_ray, monkeypatch):
    monkeypatch.setattr("forge.cluster.cluster.NODES_JOIN_SECONDS", 0)
    monkeypatch.setattr(on_ray, "_gpus", on_ray.gpus + 1)
    with pytest.raises(UsageError, match=r"free.*--ray local"):
        Ascend(on_ray, Pupil, numbered(1), gpus=on_ray.gpus)
