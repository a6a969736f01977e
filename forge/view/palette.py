"""The colours of the page, the animations and the figures."""

import numpy as np

POPULATIONS = (
    *("#e69f00", "#0072b2", "#cc79a7", "#009e73"),
    *("#f0e442", "#d55e00", "#56b4e9", "#ffffff"),
)
"""Okabe and Ito's colours, which colour-blind people can tell apart, with white for black."""
TERRAIN = ("#d3dfb2", "#76a36e", "#d9d0a5", "#a3cbe0", "#b0aca6", "#38201f")
"""By material. The land is pale so that agents stand out."""
ATTACKS = ("#c1121f", "#22262e", "#7b2fe0")
"""Melee, ranged and mage."""
INK = "#1b1f27"
HEAT = ("#1d1147", "#721f81", "#cd4071", "#fd9668", "#fcf5b5")
"""From low to high, with rising lightness."""


def rgb(colours: tuple[str, ...]) -> np.ndarray:
    """Colours as uint8 [colours, 3]."""
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
