"""Environments: the array contract, its checks, the adapters and the compiled worlds."""
