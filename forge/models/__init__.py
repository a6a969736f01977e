"""Policies: the contract, the default networks, and the wrapper that filters their inputs."""
