"""Environments that cannot share a process, or that hang."""
