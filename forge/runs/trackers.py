"""Weights & Biases and MLflow, each through its own client and its own environment variables.

A tracker opens the service's run of an `identity`, or makes it. The service already has the rows
before its `next_step` agent-steps.

Offline, W&B's newest folder has the whole run. In MLflow a setting that a resume changed becomes
the tag `resumed.NAME`, and the tag `name/SERIES` has the name of a metric that MLflow refused.
"""

import fcntl
import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from forge.errors import UsageError

Row = dict[str, float]
"""One update's numbers by name, `agent_steps` among them."""
Ending = Literal["FINISHED", "KILLED", "FAILED"]
"""How a launch ended, in MLflow's words. KILLED is by Ctrl-C or SIGTERM."""

_PROJECT = "forge"
_EXIT_CODES = {"FINISHED": 0, "FAILED": 1, "KILLED": 255}
_RENAMED = "name/"


def log_in_to_wandb() -> None:
    """Ask for a missing key now. During training the dashboard would hide the question."""
    import wandb

    settings = wandb.setup().settings
    if wandb.run or settings.api_key or settings.mode in ("offline", "dryrun", "disabled"):
        return
    try:
        is_in, cause = wandb.login(force=True, verify=False), "Nobody is logged in"
    except wandb.Error as error:
        is_in, cause = False, str(error).partition(". ")[0].rstrip(".")
    if not is_in:
        raise UsageError(
            f"Cannot log to W&B: {cause}. Run `wandb login`, or set WANDB_API_KEY, "
            "or set WANDB_MODE=offline."
        )


class WeightsAndBiases:
    def __init__(self, run: Path, identity: str, settings: dict[str, Any]) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            name=os.environ.get("WANDB_NAME", run.name),
            dir=os.environ.get("WANDB_DIR", run),
            id=identity,
            resume="allow",
            config=settings,
            allow_val_change=True,
            reinit="create_new",  # the script may have a run of its own
            settings=wandb.Settings(console="off", quiet=True),  # the dashboard owns the terminal
        )
        self.next_step = self._run.step

    def send(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._run.log(row, step=int(row["agent_steps"]), commit=True)

    def close(self, ending: Ending) -> None:
        self._run.finish(_EXIT_CODES[ending])


class MLflow:
    def __init__(self, run: Path, identity: str, settings: dict[str, Any]) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        # Two processes that create one SQLite store together, as a sweep's do, ruin it for good.
        with Path(tempfile.gettempdir(), f"forge-mlflow-{os.getuid()}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._client = client = MlflowClient()
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        earlier = client.search_runs([experiment], f"tags.forge_id = '{identity}'")
        tags = {"forge_id": identity}
        record = earlier[0] if earlier else client.create_run(experiment, None, tags, run.name)
        self._id = record.info.run_id
        self.next_step = int(record.data.metrics.get("agent_steps", -1)) + 1
        self._series = {name: name for name in record.data.metrics}
        """The metric that each of MLflow's series holds."""
        for tag, name in record.data.tags.items():
            if tag.startswith(_RENAMED):
                self._series[tag.removeprefix(_RENAMED)] = name

        # A parameter can never change, so a value that a resume has changed becomes a tag.
        texts = {
            _mlflow_name(name): value if isinstance(value, str) else json.dumps(value)
            for name, value in settings.items()
        }
        first = record.data.params
        new = [Param(name, text) for name, text in texts.items() if name not in first]
        changed = [
            RunTag(f"resumed.{name}", text)
            for name, text in texts.items()
            if first.get(name, text) != text or f"resumed.{name}" in record.data.tags
        ]
        client.log_batch(self._id, params=new, tags=changed)
        client.update_run(self._id, "RUNNING")

    def send(self, rows: Sequence[Row]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        series = {name: one for one, name in self._series.items()}
        new = {name for row in rows for name in row} - series.keys()
        for name in sorted(new, key=lambda name: (_mlflow_name(name) != name, name)):
            series[name] = self._start_series(name)
        metrics = [
            Metric(series[name], float(value), now, int(row["agent_steps"]))
            for row in rows
            for name, value in row.items()
        ]
        self._client.log_batch(self._id, metrics)

    def close(self, ending: Ending = "FINISHED") -> None:
        self._client.set_terminated(self._id, ending)

    def _start_series(self, name: str) -> str:
        """A free name for the metric's series. If the two differ, a tag records the metric's."""
        plain = _mlflow_name(name)
        choices = itertools.chain([plain], (f"{plain}-{copy}" for copy in itertools.count(2)))
        chosen = next(one for one in choices if one not in self._series)
        if chosen != name:
            self._client.set_tag(self._id, _RENAMED + chosen, name)
        self._series[chosen] = name
        return chosen


def _mlflow_name(name: str) -> str:
    """The name as a plain path without signs. MLflow refuses a whole batch for any other."""
    parts = (re.sub(r"[^\w.\- :]|^\.|^$", "_", part) for part in name.split("/"))
    return "/".join(parts)[:240]


Tracker = WeightsAndBiases | MLflow
TRACKERS: dict[str, type[Tracker]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}
"""The trackers by the name of their module, which is also that of the extra."""
