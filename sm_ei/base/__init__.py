"""Base classes of all models and results, and the only code that uses statsmodels' internals."""
