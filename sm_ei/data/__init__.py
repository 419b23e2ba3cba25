"""The one route from a user's table and formula to arrays."""
