"""The roles (Pantheon, God, Sword, NativeRealm) and their messages."""
