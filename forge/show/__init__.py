"""Plays matches to feed the viewer and the figures."""
