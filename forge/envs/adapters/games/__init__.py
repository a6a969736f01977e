"""A `Game` for each interface that an environment may have."""
