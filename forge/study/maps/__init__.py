"""What agents do on a map of tiles, and the figures of it."""
