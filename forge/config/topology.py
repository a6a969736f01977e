"""What follows from a config's topology and device."""

import math

from forge.config.config import Config


def learns_apart(config: Config) -> bool:
    """Whether learning Gods stand between the Pantheon and the realms."""
    return config.topology == "rapid" or config.asynchronous


def workers(config: Config, realms: int) -> int:
    """The actors that need a core. A sharded realm's God waits while its Swords work."""
    if config.topology == "sharded":
        return realms * config.swords
    return realms + config.gods * learns_apart(config)


def learners(config: Config) -> int:
    """The actors that compute gradients."""
    return config.gods if learns_apart(config) else workers(config, config.realms or 1)


def gpu_share(config: Config, cards: int) -> float:
    """What an actor that runs models asks Ray for.

    Ray fills one card before it takes the next, so only shares that fill them all get spread.
    Of a single card it is a sliver, which leaves room for other runs.
    """
    if not config.device.startswith("cuda"):
        return 0
    actors = learners(config)
    return 1 / math.ceil(actors / cards) if cards > 1 else min(0.01, 1 / actors)
