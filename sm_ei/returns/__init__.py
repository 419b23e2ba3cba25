"""Builds a model of each contest from long returns: a row per unit, office and candidate."""
