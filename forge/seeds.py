"""Seeds. World w of a batch gets `seed + w`; training and evaluation use ranges that never meet."""

import numpy as np

_RANGE = 2**29


def mix(*numbers: int) -> int:
    """One 32-bit seed from several numbers."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def training_seed(seed: int, generation: int) -> int:
    """For the run's first world. A generation starts whenever worlds must be made anew."""
    return mix(seed, generation) % _RANGE


def unseen_seed(seed: int) -> int:
    return 2 * _RANGE + mix(seed) % _RANGE
