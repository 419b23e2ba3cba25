"""Many fits at once: ``fit_many``, its checkpoints and its results."""
