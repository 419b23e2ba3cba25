"""Analyses of a posterior over the tables: polarization, districts, sensitivity and comparisons."""
