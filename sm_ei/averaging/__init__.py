"""``bma``, and the averages that it builds from separate fits."""
