"""Taking a policy out: its graph, the file formats, and the check of a file."""
