"""The field's standard games as compiled worlds, which play as their original packages do."""
