"""Watching a run, live or as a recording."""
