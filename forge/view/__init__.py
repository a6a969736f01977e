"""The viewer, replays and figures. They are fed with frames and play nothing themselves."""
