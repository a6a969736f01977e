"""Forge against JaxMARL, PufferLib, RLlib and Stable-Baselines3, on the same work and cores."""
