"""A network namespace with loopback only. A stock Ray calls out to cloud metadata addresses."""

import os
import subprocess
from pathlib import Path

import psutil


class NotIsolatedError(RuntimeError):
    """A peer's Ray would be able to reach the network."""


def isolate(home: Path) -> tuple[list[str], dict[str, str]]:
    """The words to put before a command, and its variables. `home` is an empty folder."""
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    prefix = ["unshare", *as_root, "--net", "sh", "-c", script, "isolated"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise NotIsolatedError(
            "RLlib runs only in a network namespace of its own, which needs Linux, unshare, ip, "
            f"and root or user namespaces: {getattr(error, 'stderr', error)}"
        ) from None
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")  # with it, Ray does not even try
    return prefix, {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def require_isolation() -> None:
    """Refuse to go on where any interface but loopback is up."""
    if up := [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]:
        raise NotIsolatedError(f"{up} can be reached. Start this through experiments.bench.")
