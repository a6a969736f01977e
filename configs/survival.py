"""The built-in world, whose preset is tuned with combat and without."""

from forge import Config


class Law(Config):
    """Foraging."""

    combat = False


class Chaos(Config):
    """Foraging and combat."""

    combat = True


class LargeGPU(Law):
    """Half a million agents at once, which is what the preset has for a card."""

    device = "cuda"


class Original(Law):
    """Neural MMO's algorithm: one gradient from the Monte Carlo returns of finished lives."""

    algorithm = "lives"
    envs = 8
    batch_lives = 256
    max_life = 500
    gamma = 0.95
    lr = 5e-3
