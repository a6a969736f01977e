"""Other packages' collections of games, each played directly as a `forge.Env`."""
