"""What Forge checks about an environment: its arrays, its first ticks and its twins."""
