"""`remote` mode, on two real Ray nodes that share neither a network stack nor the user's files."""

import json
import socket
import subprocess
import threading

import pytest

from forge.cluster import Cluster
from forge.errors import UsageError
from tests.cluster.nodes import HEAD_IP, SECOND_IP, two_nodes

PROJECT = {
    "game/__init__.py": "",
    "game/map.txt": "a map",
    "game/rules.py": "FACTOR = 3",
    "late.py": "OFFSET = 1",
    "game/player.py": """
import os, pathlib
import numpy as np
import ray

class Player:
    def __init__(self, number):
        self.number = number

    def where(self, script):
        text = (pathlib.Path(__file__).parent / "map.txt").read_text()
        return ray.util.get_node_ip_address(), os.path.exists(script), text

    def term(self, weights):
        import late
        from game import rules

        return weights * (rules.FACTOR * self.number + late.OFFSET)
""",
    "main.py": """
import json
import numpy as np
from forge.cluster import Ascend, Cluster, cluster as module
from forge.cluster.cluster import require_cores
from forge.errors import UsageError
from game.player import Player

def say(value):
    print("said", json.dumps(value), flush=True)

def total():
    summed = players.total("term", np.ones(100_000), add=sum, fan_in=2, tolerate=True)
    return None if summed is None else summed.mean()

with Cluster("remote", ship=[Player]) as cluster:
    require_cores(cluster, 2)
    module.NODES_JOIN_SECONDS = 0
    try:
        require_cores(cluster, 3)
    except UsageError as error:
        say(str(error))
    players = Ascend(cluster, Player, [(0,), (1,), (2,)], timeout=60)
    say(list(players.step("where", __file__).values()))
    say(total())
    input()
    say([total(), list(players.failures)])
    players.replace(1, (10,))
    say([total(), players.step("where", __file__)[1][0]])
    input()
    while players.living:
        total()
    say("alone")
""",
}


def test_two_nodes(tmp_path):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with two_nodes() as nodes:
        nodes.hide_from_second(tmp_path)
        driver = nodes.start_driver(
            "main.py", cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        said = (json.loads(line[5:]) for line in driver.stdout if line.startswith("said "))
        assert "needs 3 cores, and the Ray cluster has 2" in next(said)
        on_head, on_second = [HEAD_IP, True, "a map"], [SECOND_IP, False, "a map"]
        assert next(said) == [on_head, on_second, on_head]
        assert next(said) == 1 + 4 + 7

        nodes.lose_second()
        print(file=driver.stdin, flush=True)
        assert next(said) == [1 + 7, [1]]
        assert next(said) == [1 + 31 + 7, HEAD_IP]

        nodes.head.kill_processes(spare=driver.pid)
        print(file=driver.stdin, flush=True)
        assert next(said) == "alone"
        assert driver.wait(30) == 0


@pytest.mark.parametrize("address", ["", "127.0.0.1", "ray://127.0.0.1:{port}", "127.0.0.1:{port}"])
def test_a_bad_address_is_the_users_mistake(address, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", address.format(port=unanswered.getsockname()[1]))
        with pytest.raises(UsageError, match="Set RAY_ADDRESS"):
            Cluster("remote")


def test_auto_with_a_cluster_that_has_stopped_is_the_users_mistake(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        stale = f"127.0.0.1:{unanswered.getsockname()[1]}"
        monkeypatch.setattr("ray._private.services.canonicalize_bootstrap_address", lambda _: stale)
        with pytest.raises(UsageError, match=f"Cannot join a Ray cluster at {stale}"):
            Cluster("remote")


def test_a_port_that_is_not_rays_is_the_users_mistake(monkeypatch):
    def answer_like_a_web_server():
        with server.accept()[0] as client:
            client.recv(100)
            client.sendall(b"HTTP/1.1 400 Bad Request")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer_like_a_web_server, daemon=True).start()
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(UsageError, match="something else listens"):
            Cluster("remote")
