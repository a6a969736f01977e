"""Frames, recordings, the page and its server. They are fed, and play nothing themselves."""
