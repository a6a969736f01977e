import io
import json
import math

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import crc32c

from forge.errors import UsageError
from forge.runs import events
from forge.runs.metrics import MetricsLog, read_metrics


def shown(run):
    """What TensorBoard shows, as {tag: [(step, value)]}."""
    loader = plugin_event_accumulator.EventAccumulator(str(run)).Reload()
    return {
        tag: [(event.step, event.tensor_proto.float_val[0]) for event in loader.Tensors(tag)]
        for tag in loader.Tags()["tensors"]
    }


def launch(run, start, stop, score):
    log = MetricsLog(run, start, 100 * start)
    for update in range(start + 1, stop + 1):
        log.write({"update": update, "agent_steps": 100 * update, "score": score})
    log.flush()
    log.close()


def test_checksum_is_tensorboards():
    assert events.crc32c(b"123456789") == 0xE3069283
    for size in (4, 8, 127, 128, 129, 131, 256, 5000):
        data = np.random.default_rng(size).bytes(size)
        assert events.crc32c(data) == crc32c(data)


def test_both_logs_show_an_update_before_any_flush(tmp_path):
    log = MetricsLog(tmp_path, 0, 0)
    counters = {"update": 1, "agent_steps": np.int64(64)}
    populations = {"é": {"score": np.float32(1.5), "return": -math.inf}}
    log.write({**counters, "kl": math.nan, "note": "text", "populations": populations})
    populations = {"é": {"score": 1.5, "return": None}}
    line = {**counters, "kl": None, "note": "text", "populations": populations}
    assert read_metrics(tmp_path) == [line]
    expected = {"update": [(64, 1)], "agent_steps": [(64, 64)], "populations/é/score": [(64, 1.5)]}
    assert shown(tmp_path) == expected
    log.close()


def test_each_step_shows_once_after_resumes(tmp_path):
    launch(tmp_path, 0, 5, score=1)
    for file in (tmp_path / "metrics.jsonl", *tmp_path.glob("events.*")):
        file.write_bytes(file.read_bytes()[:-7])  # torn by a crash
    launch(tmp_path, 2, 6, score=2)
    launch(tmp_path, 3, 3, score=0)
    launch(tmp_path, 3, 4, score=3)
    expected = [(100, 1), (200, 1), (300, 2), (400, 3)]
    assert [(line["agent_steps"], line["score"]) for line in read_metrics(tmp_path)] == expected
    assert shown(tmp_path)["score"] == expected


def test_a_last_line_without_its_line_break_is_kept(tmp_path):
    launch(tmp_path, 0, 2, score=1)
    file = tmp_path / "metrics.jsonl"
    file.write_bytes(file.read_bytes().rstrip())
    assert [line["update"] for line in read_metrics(tmp_path)] == [1, 2]
    launch(tmp_path, 2, 3, score=2)
    assert [json.loads(line)["score"] for line in file.read_text().splitlines()] == [1, 1, 2]


def test_a_file_that_the_metrics_link_to_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "metrics.jsonl").symlink_to("notes")
    with pytest.raises(UsageError, match="is a link"):
        launch(tmp_path, 2, 3, score=1)
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_fresh_start_forgets_a_dead_launch(tmp_path):
    launch(tmp_path, 0, 3, score=1)
    launch(tmp_path, 0, 1, score=2)
    assert [line["score"] for line in read_metrics(tmp_path)] == [2]
    assert shown(tmp_path)["score"] == [(100, 2)]


def test_images_decode_to_their_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 14, 3), np.uint8)[:, ::2]
    log = MetricsLog(tmp_path, 0, 0)
    log.image("map", pixels, 9)
    log.close()
    (event,) = event_accumulator.EventAccumulator(str(tmp_path)).Reload().Images("map")
    assert (event.step, event.height, event.width) == (9, 5, 7)
    np.testing.assert_array_equal(Image.open(io.BytesIO(event.encoded_image_string)), pixels)


def test_a_folder_without_metrics(tmp_path):
    with pytest.raises(UsageError, match=r"metrics\.jsonl"):
        read_metrics(tmp_path)
