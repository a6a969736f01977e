import contextlib
import os
import resource

import numpy as np
import pytest

from forge.errors import ForgeError
from forge.runs import checkpoints
from forge.runs.folder import RunFolder
from forge.runs.metrics import MetricsLog, read_metrics


@contextlib.contextmanager
def full_disk(room):
    """The kernel refuses to grow any file past `room` bytes, and the block must say so."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(ForgeError, match="disk is full") as caught:
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.type is ForgeError  # a failure, not the user's mistake


@pytest.mark.parametrize("update", [1, 2])
def test_checkpoints_are_unharmed(tmp_path, update):
    checkpoints.save(tmp_path, 1, {}, {"model": np.ones(1000)}, keep=1)
    with full_disk(1000):
        checkpoints.save(tmp_path, update, {}, {"model": np.zeros(1000)}, keep=1)
    assert os.listdir(tmp_path / "checkpoints") == ["00000001"]
    assert checkpoints.find(tmp_path).read("model").sum() == 1000


def test_metrics_keep_whole_lines(tmp_path):
    log = MetricsLog(tmp_path, 0, 0)
    log.write({"update": 1, "agent_steps": 1})
    with full_disk(200):
        log.write({"update": 2, "agent_steps": 2, "note": "x" * 500})
    log.write({"update": 3, "agent_steps": 3})
    log.close()
    assert [line["update"] for line in read_metrics(tmp_path)] == [1, 3]


def test_config_is_unharmed(tmp_path):
    folder = RunFolder.create(tmp_path, "run")
    folder.write_config({"lr": 1})
    before = (tmp_path / "config.json").read_text()
    with full_disk(10):
        folder.write_config({"lr": 2})
    folder.close()
    assert (tmp_path / "config.json").read_text() == before
