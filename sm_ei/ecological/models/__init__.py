"""The computations of each ecological model, behind a ``Backend``. No family imports another."""
