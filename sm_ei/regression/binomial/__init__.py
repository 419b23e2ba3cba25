"""Binomial regression with overdispersion."""
