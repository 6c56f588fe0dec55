"""What the owner allows: the settings, their file, and what follows from them."""
