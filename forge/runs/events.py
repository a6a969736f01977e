"""TensorBoard's event files.

The tensorboard package's own writer is slow to import and checksums byte by byte in Python, so only
its protos are used.
"""

import functools
import re
import struct
import time
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from forge.envs.pictures import png

_BLOCK = 128
_CASTAGNOLI = 0x82F63B78


def next_file(run: Path) -> Path:
    """The next event file. It has a number, not a time, as TensorBoard reads them by name."""
    matches = (re.fullmatch(r"events\.out\.tfevents\.(\d+)\.forge", p.name) for p in run.iterdir())
    number = 1 + max((int(match[1]) for match in matches if match), default=0)
    return run / f"events.out.tfevents.{number:06d}.forge"


def opening(purge_step: int) -> bytes:
    """A file's first records. They make readers forget earlier files from `purge_step` on."""
    restart = SessionLog(status=SessionLog.START)
    return _record(Event(file_version="brain.Event:2")) + _record(
        Event(step=purge_step, session_log=restart)
    )


def scalars(values: dict[str, float], step: int) -> bytes:
    event = Event(step=step)
    add = event.summary.value.add
    for tag, value in values.items():
        add(tag=tag, simple_value=value)
    return _record(event)


def image(tag: str, pixels: np.ndarray, step: int) -> bytes:
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise ValueError(f"An image is uint8 HxWx3, not {pixels.dtype} {pixels.shape}.")
    event = Event(step=step)
    picture = event.summary.value.add(tag=tag).image
    picture.height, picture.width, picture.colorspace = pixels.shape
    picture.encoded_image_string = png(pixels)
    return _record(event)


def crc32c(data: bytes) -> int:
    """The CRC-32C of four or more bytes.

    A CRC is linear: a block's remainder is the XOR of what each byte adds from its position.
    """
    table, carry = _crc_tables()
    start = -len(data) % _BLOCK  # leading zeros add nothing
    padded = np.zeros(start + len(data), np.uint8)
    padded[start:] = np.frombuffer(data, np.uint8)
    padded[start : start + 4] ^= 0xFF  # the standard's initial value
    additions = table.take(padded.reshape(-1, _BLOCK) + np.arange(0, table.size, 256))
    crc = 0
    for remainder in np.bitwise_xor.reduce(additions, axis=1).tolist():
        a, b, c, d = crc.to_bytes(4, "little")
        crc = remainder ^ carry[0][a] ^ carry[1][b] ^ carry[2][c] ^ carry[3][d]
    return crc ^ 0xFFFFFFFF


@functools.cache
def _crc_tables() -> tuple[np.ndarray, list[list[int]]]:
    """What a byte adds, by [position, value]; and the first four rows, which carry a CRC on."""
    row = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        row = (row >> 1) ^ ((row & 1) * np.uint32(_CASTAGNOLI))
    rows = [row]
    while len(rows) < _BLOCK:
        rows.append((rows[-1] >> 8) ^ row[rows[-1] & 0xFF])
    table = np.array(rows[::-1])
    return table, table[:4].tolist()


def _record(event: Any) -> bytes:
    event.wall_time = time.time()
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return length + _masked_crc(length) + data + _masked_crc(data)


def _masked_crc(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
