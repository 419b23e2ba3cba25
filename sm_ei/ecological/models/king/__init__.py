"""King's (1997) model for two groups and two outcomes."""
