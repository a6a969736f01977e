"""What each patch on Ray's start-up saves: launches with it switched off, in turns.

Ray's own agents run in one variant, so this refuses any network but a bare loopback:

    sudo unshare --net sh -c 'ip link set lo up && .venv/bin/python -m experiments.ray_patches'

The patches that keep traffic on the machine are never switched off.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from forge.cluster.ray_internals import supervisor
from forge.machine import tree_memory

PATCHES = ("replace_agents", "start_fork_server")
WITHOUT = """
import importlib.util, json, sys
spec = importlib.util.spec_from_file_location("supervisor", {file!r})
supervisor = importlib.util.module_from_spec(spec)
spec.loader.exec_module(supervisor)
setattr(supervisor, {patch!r}, lambda *_: None)
supervisor.main(sys.argv[1], json.loads(sys.argv[2]))
"""


def launch(patch: str, started: float) -> None:
    """Print the seconds until the default run's first update has ended, and the memory then."""
    from forge import train

    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "supervisor.py")
        script.write_text(WITHOUT.format(file=supervisor.__file__, patch=patch))
        supervisor.__file__ = str(script)
        with train.launch(train.read_config(["--run-dir", f"{folder}/run"])) as smith:
            smith.run()
            print(json.dumps([time.time() - started, tree_memory() / 1e6]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PATCHES, default=PATCHES)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("run this in a network namespace that has only loopback")
    if options.child:
        return launch(options.child[0], float(options.child[1]))

    results: dict[str, list] = {patch: [] for patch in ("nothing", *options.only)}
    for _ in range(options.repeats):
        for patch, rows in results.items():
            command = [sys.executable, "-m", __spec__.name, "--child", patch, str(time.time())]
            rows.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    for patch, rows in results.items():
        seconds, megabytes = zip(*rows, strict=True)
        print(
            f"without {patch:24} {statistics.median(seconds):5.2f} s "
            f"({min(seconds):.2f} to {max(seconds):.2f}) {statistics.median(megabytes):5.0f} MB"
        )


if __name__ == "__main__":
    main()
