"""A private Ray as the driver sees it: one supervisor process, whose output is passed on."""

import contextlib
import json
import os
import re
import secrets
import select
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from forge.cluster.ray_internals import supervisor
from forge.errors import ForgeError
from forge.machine import THREAD_VARIABLES, available_memory, usable_cores

LONGEST_TEMP_DIR = 24  # Ray adds some 80 bytes, and a socket's path has about 104
BOOT_SECONDS = 180.0
RAY_CHATTER = re.compile(r":(job_id|task_name|actor_name|task_attempt_\w+):|\[.*Set ray log level")

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""Inside another Ray's job it holds a runtime environment, which a private Ray cannot set up."""
_LEAST_STORE, _LARGEST_STORE = 80 * 2**20, 2 * 2**30  # Ray refuses more on a Mac

# For the daemons, the workers and the driver alike.
SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "180",  # the first wait for the fork server's imports
    # Ray ends a driver that has been without its daemons this long. Ours has a run to save.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "86400",
    # The one node is never declared dead for being busy, or suspended.
    "RAY_health_check_failure_threshold": "1000000",
}

# The user's own environment overrides these.
DEFAULTS = {
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_LOGGER_LEVEL": "error",
}

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback, and probe no route
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_LOG_TO_STDERR": "1",  # workers inherit the supervisor's pipes: no log files or monitor
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "PYTHONUNBUFFERED": "1",
    **dict.fromkeys(THREAD_VARIABLES, "1"),  # until a worker sets its own cap
}

# Libraries set these as they load. A running worker can still take them over.
LATE_VARIABLES = ("PYGAME_", "SDL_", "KMP_DUPLICATE_LIB_OK", "RAY_CLIENT_MODE", *THREAD_VARIABLES)


class PrivateRay:
    """A Ray that boots at once, in a session of its own, which a terminal's signals do not reach.

    With `preload`, its workers are forks of one process that has imported those modules.
    """

    def __init__(self, preload: Sequence[str] = ()) -> None:
        self.preload = list(preload)
        # Given a token this way, Ray writes none to the user's home.
        self.variables = {**SETTINGS, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._inherited = _early_variables()
        temp = tempfile.gettempdir()
        suits_ray = temp.isascii() and len(temp) <= LONGEST_TEMP_DIR
        folder = tempfile.mkdtemp(prefix="forge-", dir=temp if suits_ray else "/tmp")
        in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else folder
        self.shared_folder = tempfile.mkdtemp(prefix="forge-", dir=in_memory)
        self._folders = [folder, self.shared_folder]
        answer, answer_end = os.pipe()
        self._answer = os.fdopen(answer)
        options = {
            "driver": os.getpid(),
            "folders": self._folders,
            "answer": answer_end,
            "cores": usable_cores(),
            **_store(self.shared_folder, folder),
            "preload": self.preload,
            "path": _library_path(),
        }
        variables = {**DEFAULTS, **os.environ}
        for name in ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", JOB_VARIABLE):
            variables.pop(name, None)
        # Workers import Forge before they are told the driver's path.
        search = [variables.get("PYTHONPATH"), str(Path(__file__).parents[3])]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, search))
        self._process = subprocess.Popen(
            [sys.executable, "-P", supervisor.__file__, "start", json.dumps(options)],
            env={**variables, **ENVIRONMENT, **self.variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[answer_end],
            start_new_session=True,
        )
        os.close(answer_end)
        self._relays = [
            threading.Thread(target=_relay, args=(getattr(self._process, name), name), daemon=True)
            for name in ("stdout", "stderr")
        ]
        for relay in self._relays:
            relay.start()

    def address(self) -> str:
        """The head's HOST:PORT, once Ray is up."""
        waiting = select.poll()
        waiting.register(self._answer)
        if not waiting.poll(1000 * BOOT_SECONDS):
            raise ForgeError(
                f"Ray did not start in {BOOT_SECONDS:g} s. --ray local runs without it."
            )
        answer = json.loads(self._answer.readline() or '{"error": "its process ended"}')
        if "error" in answer:
            raise ForgeError(f"Ray did not start: {answer['error']}. --ray local runs without it.")
        return answer["address"]

    def is_outdated(self) -> bool:
        """Whether a variable that workers must inherit has changed since it started."""
        return self._inherited != _early_variables()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        if self._answer.closed:
            return
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        # The supervisor has done all this, unless it was killed.
        supervisor.kill_session(self._process.pid)
        self._process.wait()
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)
        self._answer.close()
        for relay in self._relays:
            relay.join(1)


def late_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(LATE_VARIABLES)}


def _early_variables() -> set[tuple[str, str]]:
    return os.environ.items() - late_variables().items()


def _library_path() -> list[str]:
    """`sys.path` without the working folder and the script's, whose files could shadow modules."""
    own = os.getcwd(), os.path.dirname(os.path.realpath(sys.argv[0]))
    return [entry for entry in map(os.path.abspath, sys.path) if entry not in own]


def _store(in_memory: str, on_disk: str) -> dict[str, object]:
    """The object store's size and place. It holds the terms of a sum in a tree."""
    room = shutil.disk_usage(in_memory).free // 2  # Docker's /dev/shm has 64 MB
    wanted = min(usable_cores() * 128 * 2**20, available_memory() // 8, _LARGEST_STORE)
    if room < _LEAST_STORE:
        return {"store_bytes": max(_LEAST_STORE, wanted), "store_folder": on_disk}
    return {"store_bytes": max(_LEAST_STORE, min(wanted, room)), "store_folder": None}


def _relay(pipe: IO[bytes], name: str) -> None:
    """Copy to whatever `sys.stdout` or `sys.stderr` is by now: a notebook's, or the dashboard's."""
    with pipe:
        for raw in pipe:
            line = raw.decode(errors="replace")
            if not RAY_CHATTER.match(line):
                with contextlib.suppress(OSError, ValueError):
                    print(line, end="", file=getattr(sys, name), flush=True)
