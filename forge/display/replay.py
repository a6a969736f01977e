"""Packs the page and a sequence of frames into one HTML file."""

import base64
import json
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from forge.display.frames import Frame
from forge.display.server import PAGE

_BYTES_AT_ONCE = 256


def replay(scene: dict[str, Any], frames: Iterable[Frame], note: str) -> bytes:
    """A page that needs no server and no network."""
    rows, pictures = bytearray(), []
    for frame in frames:
        rows += frame.packed()
        pictures.append(_base64(frame.png()))
    packed = _base64(_through_time(np.frombuffer(rows, np.uint8).reshape(len(pictures), -1)))
    recording = {"scene": scene, "note": note, "packed": packed, "pictures": pictures}

    # Modules in data URLs have no folder, so they find each other through an import map.
    modules = {
        f"page/{file.name}": "data:text/javascript;base64,"
        + _base64(file.read_bytes().replace(b'from "./', b'from "page/'))
        for file in sorted(PAGE.glob("*.js"))
    }
    style = (PAGE / "style.css").read_text("utf-8")
    scripts = (
        f'<script type="application/json" id="recording">{_json(recording)}</script>\n'
        f'<script type="importmap">{_json({"imports": modules})}</script>\n'
        '<script type="module">import "page/main.js";</script>'
    )
    page = (PAGE / "index.html").read_text("utf-8")
    page = page.replace('<link rel="stylesheet" href="style.css">', f"<style>{style}</style>")
    return page.replace('<script type="module" src="main.js"></script>', scripts).encode()


def _through_time(rows: np.ndarray) -> bytes:
    """Compress [frames, bytes] byte by byte through time, since most bytes seldom change.

    It goes in strips, so that a long recording is in memory only once.
    """
    packer = zlib.compressobj()
    starts = range(0, rows.shape[1], _BYTES_AT_ONCE)
    strips = [packer.compress(rows[:, at : at + _BYTES_AT_ONCE].T.tobytes()) for at in starts]
    return b"".join([*strips, packer.flush()])


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _json(content: Any) -> str:
    """JSON in which no name can end the script element."""
    return json.dumps(content).replace("<", "\\u003c")
