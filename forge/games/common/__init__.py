"""What several games share. A folder is no game."""
