"""What all pictures share: the colours, and a PNG writer that needs no imaging library."""

import struct
import zlib

import numpy as np

POPULATIONS = (
    *("#e69f00", "#0072b2", "#cc79a7", "#009e73"),
    *("#f0e442", "#d55e00", "#56b4e9", "#ffffff"),
)
"""Okabe and Ito's colours, which colour-blind people can tell apart, with white for black."""
TERRAIN = ("#d3dfb2", "#76a36e", "#d9d0a5", "#a3cbe0", "#b0aca6", "#38201f")
"""By material. The land is pale so that agents stand out."""
INK = "#1b1f27"
HEAT = ("#1d1147", "#721f81", "#cd4071", "#fd9668", "#fcf5b5")
"""From low to high, with rising lightness."""


def rgb(colours: tuple[str, ...]) -> np.ndarray:
    """Colours as uint8 [colours, 3]."""
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)


def png(pixels: np.ndarray) -> bytes:
    """uint8 [height, width, 3] as a PNG file. Further channels are dropped."""
    height, width = pixels.shape[:2]
    # A row starts with its filter, 0.
    rows = np.pad(pixels[..., :3].reshape(height, width * 3), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8-bit RGB
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
