"""Saved policies at play: loading, lineups, matches, evaluation and export."""
