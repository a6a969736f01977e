"""Frames, recordings, the page with its server, and plain text. Nothing here plays a world."""
