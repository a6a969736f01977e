"""The viewer and plain text: frames, recordings, the page and its server. Nothing here plays."""
