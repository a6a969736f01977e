"""The roles (Pantheon, God, Sword), the realms that host them, and the runners that drive them."""
