"""Environments written for other interfaces, as a `forge.Env`."""
