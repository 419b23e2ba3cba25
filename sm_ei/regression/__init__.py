"""Regression for counts in units of very different size, after Smith (2002)."""
