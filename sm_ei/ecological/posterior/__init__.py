"""The posterior over the units' tables, and its sums over sets of units."""
