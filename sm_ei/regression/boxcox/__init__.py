"""Size-scaled Box-Cox regression."""
