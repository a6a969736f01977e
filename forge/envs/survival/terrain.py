"""Maps: ridged noise inside a ring of grass and a border of lava."""

import numpy as np

from forge.envs.survival.rules import Rules
from forge.survival_layout import FOREST, GRASS, LAVA, SCRUB, STONE, WATER

PERIOD = 256
"""Lattice points after which the noise repeats."""
CONTRAST, SHARPNESS = 1.25, 0.6
"""Gradient length and ridge exponent, which give 8% water, 48% grass, 29% forest and 15% stone."""


def make_map(rules: Rules, rng: np.random.Generator) -> np.ndarray:
    """The user's map or a new one, uint8 [height, width]."""
    if rules.map is not None:
        return np.array(rules.map, np.uint8)
    height = _ridges(rules.size - 2 * (rules.border + rules.ring), rules, rng)
    levels = np.digitize(height, [rules.water_below, rules.grass_below, rules.forest_below])
    land = np.array([WATER, GRASS, FOREST, STONE], np.uint8)[levels]
    ringed = np.pad(land, rules.ring, constant_values=GRASS)
    return np.pad(ringed, rules.border, constant_values=LAVA)


def birthplaces(rules: Rules) -> np.ndarray:
    """Row and column of each tile of the ring, int64 [tiles, 2].

    In a user's map the ring is the walkable tiles that lie nearest to the edge.
    """
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) for side in rules.shape)
    depth = np.minimum.outer(rows, columns)
    walkable = depth >= rules.border if rules.map is None else np.array(rules.map) <= SCRUB
    on_ring = walkable & (depth < depth[walkable].min() + rules.ring)
    return np.ascontiguousarray(np.argwhere(on_ring))


def _ridges(side: int, rules: Rules, rng: np.random.Generator) -> np.ndarray:
    """Heights from 0 to 1, [side, side]. Scaling by the sum so far keeps the lowlands smooth."""
    total = np.zeros((side, side))
    for octave in range(rules.octaves):
        noise = _gradient_noise(side, rules.frequency * rules.lacunarity**octave, rng)
        ridge = rules.gain**octave * np.maximum(1 - np.abs(noise) ** SHARPNESS, 0)
        total += ridge * total if octave else ridge
    return total / (total.max() or 1)


def _gradient_noise(side: int, frequency: float, rng: np.random.Generator) -> np.ndarray:
    """Perlin's noise, [side, side]: a random slope at each lattice point, blended smoothly."""
    # The noise is zero on the lattice. Unless that is turned and shifted, the map shows a grid.
    turn = rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    places = frequency * np.einsum("ij,jrc->irc", rotation, np.indices((side, side), float))
    whole, fraction = np.divmod(places + rng.uniform(0, PERIOD, (2, 1, 1)), 1)
    lattice = whole.astype(np.int64)
    shuffled = rng.permutation(PERIOD)
    angles = rng.uniform(0, 2 * np.pi, PERIOD)
    slope_down, slope_right = CONTRAST * np.sin(angles), CONTRAST * np.cos(angles)

    far = fraction**3 * (fraction * (6 * fraction - 15) + 10)  # from 0 to 1, flat at both ends
    weights, noise = (1 - far, far), np.zeros((side, side))
    for down, right in ((0, 0), (0, 1), (1, 0), (1, 1)):
        point = (shuffled[(lattice[0] + down) % PERIOD] + lattice[1] + right) % PERIOD
        rows, columns = fraction[0] - down, fraction[1] - right
        plane = slope_down[point] * rows + slope_right[point] * columns
        noise += plane * weights[down][0] * weights[right][1]
    return noise
