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
from collections.abc import Callable
from typing import Any

import psutil

WORKING_RAYS = "Ray 2.52 to 2.61, as with pip install 'ray==2.61.*'"
PR_SET_CHILD_SUBREAPER = 36
NO_JOB_YET = "ffffffff"
AGENT_FLAGS = ("--dashboard_agent_command", "--runtime_env_agent_command")
WORKER_LAUNCHER = re.compile(r'(?<=^--python_worker_command=).*?setup_worker\.py"?')
METRICS_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")


def guard(node_class: type) -> type:
    """Ray's Node without the API server, the process that queries cloud metadata addresses."""
    starter = getattr(node_class, "start_head_processes", None)
    if starter is None or "start_api_server" not in starter.__code__.co_names:
        raise RuntimeError(
            "this version of Ray cannot be kept from contacting cloud metadata addresses; "
            f"install {WORKING_RAYS}"
        )
    return type("GuardedNode", (node_class,), {"start_api_server": lambda *_, **__: None})


def _edit_commands(edit: Callable[[list[str]], list[str]]) -> None:
    """Pass the command of every process that Ray starts through `edit`."""
    from ray._private import services

    start = services.start_ray_process
    services.start_ray_process = lambda command, *args, **more: start(edit(command), *args, **more)


def replace_agents() -> None:
    """Have the raylet run `cat` in place of its two Python agents, which Forge does not use."""
    from ray import _raylet

    # The runtime-environment agent must have a port: one of ours, where nobody listens.
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    ports = {**dict.fromkeys(METRICS_PORTS, -1), "runtime_env_agent_port": held.getsockname()[1]}
    os.set_inheritable(held.detach(), True)

    def without_agents(command: list[str]) -> list[str]:
        flags = dict(word.partition("=")[::2] for word in command)
        if all(flag in flags for flag in AGENT_FLAGS):
            command = [word for word in command if not word.startswith(AGENT_FLAGS)]
            command += [f'{flag}=sh -c "exec cat"' for flag in AGENT_FLAGS]
            if hasattr(_raylet, "persist_port"):  # newer raylets wait for these files
                for name, port in ports.items():
                    _raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, port)
        return command

    _edit_commands(without_agents)


def start_fork_server(options: dict[str, Any]) -> None:
    """Fork the fork server while Ray has no threads, and have the raylet ask it for workers."""
    address = os.path.join(options["folders"][0], "forks")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        if not os.fork():
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.close(options["answer"])
                sys.path[:] = dict.fromkeys([*options["path"], *sys.path])
                from forge.cluster.ray_internals import fork_server

                fork_server.serve(listener, options["preload"])
                runpy.run_path(sys.argv[0], run_name="__main__")
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)  # the supervisor's clean-up is not for its forks

    script = os.path.join(os.path.dirname(__file__), "fork_server.py")
    asking = subprocess.list2cmdline([sys.executable, "-I", "-S", script, address])
    _edit_commands(lambda command: [WORKER_LAUNCHER.sub(lambda _: asking, w) for w in command])


def _end_with_driver(options: dict[str, Any]) -> None:
    """Break off Ray's start-up if the driver dies. It would wait long for its dead daemons."""
    while os.getppid() == options["driver"]:
        time.sleep(0.1)
    _become_watcher(options, [])  # which also stops the thread that is starting them


def _start_ray(options: dict[str, Any]) -> Any:
    # Older Rays read these of a worker when they are imported, which for a fork is here.
    # This process ends with the raylet, so it can stand in for it.
    os.environ.update(RAY_JOB_ID=NO_JOB_YET, RAY_RAYLET_PID=str(os.getpid()))
    from ray._private import node, parameter

    if options["preload"] and sys.platform == "linux":  # elsewhere, system libraries break in forks
        start_fork_server(options)
    threading.Thread(target=_end_with_driver, args=(options,), daemon=True).start()
    guarded_node = guard(node.Node)
    replace_agents()
    parameters = parameter.RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=options["cores"],
        resources={"TPU": 0},  # Ray asks a metadata address about any TPU that it finds
        object_store_memory=options["store_bytes"],
        plasma_directory=options["store_folder"],
        temp_dir=options["folders"][0],
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
    )
    return guarded_node(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)


def start(options: dict[str, Any]) -> None:
    """Start Ray and tell the driver; then become a fresh interpreter, to shed Ray's memory."""
    gc.disable()  # it would only slow the imports of this short-lived interpreter
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with open(options["answer"], "w") as answer:
        try:
            node = _start_ray(options)
        except Exception as error:
            cause = str(error) or repr(error)
            if isinstance(error, ImportError | AttributeError | TypeError):
                cause = f"this version lacks what Forge uses ({cause}); install {WORKING_RAYS}"
            print(json.dumps({"error": cause}), file=answer)
            return
        print(json.dumps({"address": node.gcs_address}), file=answer)
    daemons = [info.process.pid for infos in node.all_processes.values() for info in infos]
    _become_watcher(options, daemons)


def _become_watcher(options: dict[str, Any], daemons: list[int]) -> None:
    options = {"driver": options["driver"], "folders": options["folders"], "daemons": daemons}
    os.execv(sys.executable, [sys.executable, "-P", __file__, "watch", json.dumps(options)])


def watch(options: dict[str, Any]) -> None:
    """Return when the driver or one of Ray's daemons has ended."""
    while os.getppid() == options["driver"]:
        ended, _ = os.waitpid(-1, os.WNOHANG)
        if ended in options["daemons"]:
            return
        if not ended:
            time.sleep(0.1)


def kill_session(leader: int) -> None:
    """Kill every other process in the session of the supervisor `leader`, and see it gone."""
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


def main(stage: str, options: dict[str, Any]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        {"start": start, "watch": watch}[stage](options)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_session(os.getpid())
        for folder in options["folders"]:
            shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
