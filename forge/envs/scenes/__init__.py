"""What a world says that it looks like, and the painter that makes a picture of that."""
