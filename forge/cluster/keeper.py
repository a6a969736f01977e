"""The process that starts a private Ray and cleans up after it, however the driver ends.

It runs as a script. The changes that it makes to Ray's start-up stay in this process.
"""

import contextlib
import ctypes
import gc
import json
import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from typing import Any

import psutil

PR_SET_CHILD_SUBREAPER = 36
AGENT_FLAGS = ("--dashboard_agent_command", "--runtime_env_agent_command")
WORKER_LAUNCHER = re.compile(r'(?<=^--python_worker_command=).*?setup_worker\.py"?')
METRICS_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")


def guard(node_class: type) -> type:
    """Ray's Node without the API server, the process that queries cloud metadata addresses."""
    starter = getattr(node_class, "start_head_processes", None)
    if starter is None or "start_api_server" not in starter.__code__.co_names:
        raise RuntimeError(
            "this version of Ray cannot be kept from contacting cloud metadata addresses; "
            "install the version in Forge's constraints"
        )
    return type("GuardedNode", (node_class,), {"start_api_server": lambda *_, **__: None})


def _replace_agents() -> None:
    """The raylet insists on two Python agents that Forge has no use for. Give it `cat` twice."""
    from ray import _raylet
    from ray._private import services

    start_process = services.start_ray_process
    # The runtime-environment agent must have a port: one of ours, where nobody listens.
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    ports = {**dict.fromkeys(METRICS_PORTS, -1), "runtime_env_agent_port": held.getsockname()[1]}
    os.set_inheritable(held.detach(), True)

    def start_without_agents(command: list[str], *args: Any, **kwargs: Any) -> Any:
        flags = dict(word.partition("=")[::2] for word in command)
        if all(flag in flags for flag in AGENT_FLAGS):
            command = [word for word in command if not word.startswith(AGENT_FLAGS)]
            command += [f'{flag}=sh -c "exec cat"' for flag in AGENT_FLAGS]
            if hasattr(_raylet, "persist_port"):  # newer raylets wait for these files
                for name, port in ports.items():
                    _raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, port)
        return start_process(command, *args, **kwargs)

    services.start_ray_process = start_without_agents


def _open_nursery(order: dict[str, Any]) -> None:
    """Fork it while Ray has no threads yet, and have the raylet ask it for workers."""
    from ray._private import services

    address = os.path.join(order["folders"][0], "nursery")
    with socket.socket(socket.AF_UNIX) as door:
        door.bind(address)
        door.listen(socket.SOMAXCONN)
        if not os.fork():
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.close(order["answer"])
                sys.path[:] = dict.fromkeys([*order["path"], *sys.path])
                from forge.cluster import nursery

                nursery.serve(door, order["preload"])
                runpy.run_path(sys.argv[0], run_name="__main__")
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)  # the keeper's clean-up is not for its forks

    start_process = services.start_ray_process
    script = os.path.join(os.path.dirname(__file__), "nursery.py")
    asking = subprocess.list2cmdline([sys.executable, "-I", "-S", script, address])

    def start_with_nursery(command: list[str], *args: Any, **kwargs: Any) -> Any:
        command = [WORKER_LAUNCHER.sub(lambda _: asking, word) for word in command]
        return start_process(command, *args, **kwargs)

    services.start_ray_process = start_with_nursery


def _end_with_driver(order: dict[str, Any]) -> None:
    """Daemons die of writing to a dead driver, and Ray's start-up would wait long for them."""
    while os.getppid() == order["driver"]:
        time.sleep(0.1)
    _become_watcher(order, [])  # which also stops the thread that is starting them


def _start_ray(order: dict[str, Any]) -> Any:
    from ray._private import node, parameter

    if order["preload"] and sys.platform == "linux":  # elsewhere, system libraries break in a fork
        _open_nursery(order)
    threading.Thread(target=_end_with_driver, args=(order,), daemon=True).start()
    # Ray imports these only to see whether they are there, which is slow. Say that they are not.
    sys.modules["ray.dashboard.optional_deps"] = None  # type: ignore[assignment]
    guarded_node = guard(node.Node)
    _replace_agents()
    parameters = parameter.RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=order["cores"],
        resources={"TPU": 0},  # Ray asks a metadata address about any TPU that it finds
        object_store_memory=order["store_bytes"],
        temp_dir=order["folders"][0],
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        _system_config=order["config"],
    )
    return guarded_node(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)


def start(order: dict[str, Any]) -> None:
    """Start Ray and tell the driver; then become a fresh interpreter, to shed Ray's memory."""
    gc.disable()  # it would only slow the imports of this short-lived interpreter
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with open(order["answer"], "w") as answer:
        try:
            node = _start_ray(order)
        except Exception as error:
            print(json.dumps({"error": str(error) or repr(error)}), file=answer)
            return
        print(json.dumps({"address": node.gcs_address}), file=answer)
    daemons = [info.process.pid for infos in node.all_processes.values() for info in infos]
    _become_watcher(order, daemons)


def _become_watcher(order: dict[str, Any], daemons: list[int]) -> None:
    order = {"driver": order["driver"], "folders": order["folders"], "daemons": daemons}
    os.execv(sys.executable, [sys.executable, "-P", __file__, "watch", json.dumps(order)])


def watch(order: dict[str, Any]) -> None:
    """Return when the driver or one of Ray's daemons has ended."""
    while os.getppid() == order["driver"]:
        ended, _ = os.waitpid(-1, os.WNOHANG)
        if ended in order["daemons"]:
            return
        if not ended:
            time.sleep(0.1)


def kill_session(leader: int) -> None:
    """Kill every other process in the session that the keeper `leader` opened, and see it gone."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        found = psutil.Process().children(recursive=True) if leader == os.getpid() else []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == leader and pid != os.getpid():
                    found.append(psutil.Process(pid))
        killed = False
        for process in found:
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    killed = True
        if not killed:
            return
        time.sleep(0.01)


def main(stage: str, order: dict[str, Any]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        {"start": start, "watch": watch}[stage](order)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_session(os.getpid())
        for folder in order["folders"]:
            shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
