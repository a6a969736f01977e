"""What stays within one process: generators, clocks and the machine's limits."""

import random
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch

from forge import generators, machine
from forge.cluster import Ascend, Cluster, runtime, timing
from forge.cluster.timing import take_times


def draw():
    return random.gauss(), np.random.normal(), torch.rand(()).item()


def test_a_seeded_block_leaves_no_trace():
    with generators.seeded(1):
        plain = [draw(), draw()]
    with generators.seeded(1):
        first = draw()
        with generators.seeded(2):
            other = draw()
        assert [first, draw()] == plain
    assert not set(other) & set(first)


def test_state_survives_as_read_only_arrays():
    with generators.seeded(1):
        draw()  # leaves the second of a pair of normal numbers waiting
        state = generators.get_state()
        for array in state.values():
            array.flags.writeable = False
        expected = [draw(), draw()]
        generators.set_state(state)
        assert [draw(), draw()] == expected


def test_a_seed_waits_for_torch_to_be_imported():
    script = (
        "from forge import generators\n"
        "generators.seed(3)\n"
        "with generators.seeded(4): pass\n"
        "import torch; print(torch.rand(()).item())"
    )
    with generators.seeded(3):
        assert float(subprocess.check_output([sys.executable, "-c", script])) == draw()[2]


def test_running_and_waiting_add_up(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])

    class Role:
        @runtime
        def work(self, seconds):
            now[0] += seconds

        @runtime
        def lead(self, ascend):
            self.work(1)
            ascend.step("work", 4)
            halfway = take_times(self)
            self.work(2)
            return halfway

    with Cluster("local") as cluster:
        leader, ascend = Role(), Ascend(cluster, Role, [(), ()])
        assert leader.lead(ascend) == (1, 8)
        now[0] += 16
        assert take_times(leader) == (2, 16)
        assert take_times(leader) == (0, 0)
        assert [take_times(role) for role in ascend.local] == [(4, 22), (4, 18)]


def test_the_thread_cap_ends_with_the_last_cluster():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with Cluster("local", threads=1):
            Cluster("local", threads=1).close()
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


VERSION_2 = {
    "membership": "0::/job/step",
    "job/step/cpu.max": "max 100000",
    "job/step/memory.max": "max",
    "job/cpu.max": "150000 100000",
    "job/memory.max": "1000",
    "job/memory.current": "700",
    "job/memory.stat": "anon 500\ninactive_file 200",
}
VERSION_1 = {
    "membership": "2:memory:/job\n1:cpu,cpuacct:/job",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.cfs_quota_us": "50000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "1000",
    "memory/job/memory.usage_in_bytes": "700",
    "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 200",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_cgroup_limits_count(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert (machine.usable_cores(), machine.available_memory()) == (1, 500)


def test_tree_memory_counts_children():
    alone = machine.tree_memory()
    assert 0 < alone < psutil.virtual_memory().total
    script = "held = b'x' * 100_000_000; print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert machine.tree_memory() - alone == pytest.approx(100e6, rel=0.25)
        child.communicate(b"\n")
