"""Network namespaces with no route out, and a real two-node Ray inside a pair of them.

    from tests.cluster.nodes import two_nodes

    def test_something(tmp_path):
        with two_nodes() as nodes:
            driver = nodes.start_driver("-m", "forge.train", "--ray", "remote", cwd=tmp_path)
            ...
            nodes.lose_second()

Both context managers skip the test, saying why, where namespaces cannot be made.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

HEAD_IP, SECOND_IP = "10.213.0.1", "10.213.0.2"
ADDRESS = f"{HEAD_IP}:6379"
RAY = (sys.executable, "-m", "ray.scripts.scripts")
# A dead node is noticed in about 3 s, where Ray's defaults take 20.
QUICK_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_timeout_ms": "2000",
    "RAY_health_check_failure_threshold": "5",
}


class Namespace:
    """A network that has only loopback, with its own mounts and an empty `home`."""

    def __init__(self, home):
        self.home = home
        self.variables = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
        self.variables["HOME"] = str(home)
        self._children = []
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "ip link set lo up && echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "the namespace did not come up"
        self.pid = self._holder.pid

    def start(self, *command, cwd=None, env=None, **options):
        """A `Popen` inside the namespace, in text mode."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wd={cwd or self.home}"]
        child = subprocess.Popen(
            [*enter, *map(str, command)],
            env={**self.variables, **(env or {})},
            text=True,
            **options,
        )
        self._children.append(child)
        return child

    def run(self, *command, timeout=120, **options):
        """Run a command that must succeed, and give its stdout."""
        # A file, not a pipe: daemons that the command leaves behind keep their end open.
        with tempfile.TemporaryFile("w+") as output:
            code = self.start(*command, stdout=output, **options).wait(timeout)
            output.seek(0)
            printed = output.read()
        assert code == 0, f"{command} exited with {code}:\n{printed}"
        return printed

    def processes(self):
        """Everything that runs in this namespace. All of it was started through this object."""
        network = os.readlink(f"/proc/{self.pid}/ns/net")
        assert network != os.readlink("/proc/self/ns/net")
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid != self.pid and os.readlink(f"/proc/{pid}/ns/net") == network:
                    found.append(psutil.Process(pid))
        return found

    def kill_processes(self, spare=None):
        while processes := [one for one in self.processes() if one.pid != spare]:
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.2)  # a killed process closes its sockets last

    def close(self):
        self.kill_processes()
        for child in self._children:
            child.wait()
        self._holder.communicate()


def unavailable(reason):
    """Skip for want of a program, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextlib.contextmanager
def namespace():
    missing = [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]
    if missing:
        unavailable(f"network namespaces need util-linux and iproute2; missing: {missing}")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces need root")
    # Short, because Ray puts sockets there.
    with (
        tempfile.TemporaryDirectory(prefix="node-", dir="/tmp") as home,
        contextlib.closing(Namespace(Path(home))) as space,
    ):
        yield space


@contextlib.contextmanager
def ray_namespace():
    """A namespace in which a stock Ray may start: it skips the metadata queries there."""
    with namespace() as space:
        (space.home / "ray_bootstrap_config.yaml").write_text("{}")
        space.variables.update(
            RAY_USAGE_STATS_ENABLED="0", RAY_TMPDIR=str(space.home), RAY_AUTH_MODE="disabled"
        )
        # Ray's workers would otherwise yield the cores to other tests, until this one times out.
        space.variables["RAY_worker_niceness"] = "0"
        yield space


@dataclass
class TwoNodes:
    head: Namespace
    second: Namespace

    def start_driver(self, *arguments, **options):
        """A `Popen` of Python on the head node, with RAY_ADDRESS set."""
        env = {"RAY_ADDRESS": ADDRESS, **options.pop("env", {})}
        return self.head.start(sys.executable, *arguments, env=env, **options)

    def hide_from_second(self, folder):
        """Make `folder` empty for the second node, as if there were no shared disk."""
        self.second.run("mount", "-t", "tmpfs", "tmpfs", folder)

    def lose_second(self):
        self.second.kill_processes()


@contextlib.contextmanager
def two_nodes(cores=1):
    """A head and a second node with `cores` each, joined by a virtual cable and nothing else."""
    with ray_namespace() as head, ray_namespace() as second:
        head.run("ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second.pid)
        for space, ip in ((head, HEAD_IP), (second, SECOND_IP)):
            space.run("sh", "-c", f"ip address add {ip}/24 dev wire && ip link set wire up")
            space.variables.update(QUICK_HEALTH_CHECKS)
            role = (
                ["--head", "--include-dashboard=false"] if space is head else ["--address", ADDRESS]
            )
            size = [f"--num-cpus={cores}", f"--object-store-memory={100 * 2**20}"]
            space.run(*RAY, "start", *role, f"--node-ip-address={ip}", *size)
        yield TwoNodes(head, second)
