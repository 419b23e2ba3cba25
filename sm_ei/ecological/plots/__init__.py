"""Plots of ecological results."""
