"""Frames in one HTML file, which is the page itself and needs no server and no network."""

import json
import zlib
from collections.abc import Iterable
from typing import Any

from forge.display.controls import SPEED, SPEED_OF_TURNS
from forge.display.frames import Frame, as_base64
from forge.display.server import PAGE
from forge.errors import UsageError

MOST_BYTES = 1_000_000_000
"""Of all frames unpacked, as the page holds them."""
_PACKED_APART = "scene", "choices"
"""The large parts of a frame. Deflate finds what repeats only within 32 KB."""


def replay_page(setup: dict[str, Any], frames: Iterable[Frame], note: str) -> str:
    """The file's text. The frames are in it as deflated lines of JSON."""
    streams = [(zlib.compressobj(), bytearray()) for _ in range(len(_PACKED_APART) + 1)]
    size, speed = 0, SPEED
    for frame in frames:
        content = frame.as_json()
        parts = [{key: content.pop(key, None)} for key in _PACKED_APART] + [content]
        lines = [json.dumps(part, separators=(",", ":")).encode() + b"\n" for part in parts]
        for (packer, stream), line in zip(streams, lines, strict=True):
            stream += packer.compress(line)
        speed = SPEED_OF_TURNS if frame.has_turns and not size else speed
        if (size := size + sum(map(len, lines))) > MOST_BYTES:
            raise UsageError(
                f"A browser cannot hold more than {frame.facts['tick'] - 1:,} ticks of this world. "
                "Lower --ticks, or watch live without --record."
            )
    packed = [as_base64(bytes(stream) + packer.flush()) for packer, stream in streams]
    recording = {"setup": setup, "note": note, "speed": speed, "streams": packed}

    # Modules in data URLs have no folder, so they find each other through an import map.
    modules = {
        f"page/{file.name}": "data:text/javascript;base64,"
        + as_base64(file.read_bytes().replace(b'from "./', b'from "page/'))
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
    return page.replace('<script type="module" src="main.js"></script>', scripts)


def _json(content: Any) -> str:
    """JSON in which no name can end the script element."""
    return json.dumps(content).replace("<", "\\u003c")
