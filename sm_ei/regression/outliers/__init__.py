"""Outlier tests and their error model, shared by both regressions and the screen."""
