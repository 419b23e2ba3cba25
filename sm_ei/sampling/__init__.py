"""Importance sampling, Hamiltonian Monte Carlo and their diagnostics. They know no model."""
