"""The readers of an ecological problem's table and options, and of later selections from it."""
