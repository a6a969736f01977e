"""How values and the user's code get to the workers."""
