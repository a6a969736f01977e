"""Forge against RLlib, Stable-Baselines3 and PufferLib, on the same work and the same cores."""
