"""What the games' scenes share."""

from typing import Any

import numpy as np

from forge.envs.scenes.scene import Look, Scene

PAPER = "#f4f1ea"
FLOOR = Look("", PAPER, "tile")


def first_frame(env: Any) -> dict[str, np.ndarray]:
    """The first world's picture, for `Preset.pictures`."""
    return {"frame": env.render(0)}


def squared_paper(height: int, width: int) -> Scene:
    """A scene of empty cells."""
    return Scene(height, width, background=PAPER).tiles(
        np.zeros((height, width), np.uint8), [FLOOR]
    )
