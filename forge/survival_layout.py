"""What the numbers in the survival world's observations and actions mean.

The world writes them and policies read them, so they live below both.

Observation keys, for a view of V x V tiles and K visible agents::

    tiles   uint8 [V, V]    material; the observer is in the centre
    crowd   uint8 [V, V]    agents on each tile, the observer included
    own     int16 [8]       columns AGE to FROZEN
    others  int16 [K, 12]   all columns, nearest first; rows without an agent are zero

A variant may add two more, which the default policy reads as well::

    extra_tiles  uint8 [P, V, V]  planes that lie as `tiles` does
    extra_own    int16 [S]        further values of the observer

The action is Discrete(5), a move. With combat it is MultiDiscrete [move, style, target], where
the target is a row of `others`; `auto_target` leaves the target out.

Tile codes are GRASS, FOREST, SCRUB, WATER, STONE and LAVA, from 0. The columns are AGE, HEALTH,
FOOD, DRINK, ROW, COLUMN, DAMAGE and FROZEN, and for others also ROW_OFFSET, COLUMN_OFFSET, ALLY and
PRESENT. OWN_COLUMNS and OTHER_COLUMNS count them, and MOVES and STYLES name the actions.
"""

GRASS, FOREST, SCRUB, WATER, STONE, LAVA = range(6)
MATERIALS = ("grass", "forest", "scrub", "water", "stone", "lava")

AGE, HEALTH, FOOD, DRINK, ROW, COLUMN, DAMAGE, FROZEN = range(8)
ROW_OFFSET, COLUMN_OFFSET, ALLY, PRESENT = range(8, 12)
OWN_COLUMNS, OTHER_COLUMNS = 8, 12

EXTRA_TILES, EXTRA_OWN = "extra_tiles", "extra_own"

MOVES = ("stay", "north", "south", "west", "east")
MOVE_OFFSETS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
STYLES = ("none", "melee", "ranged", "mage")

LARGEST_MAP = 8192
"""Tiles along a side."""
