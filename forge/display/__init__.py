"""The viewer: frames, recordings, the page and its server. Nothing here plays."""
