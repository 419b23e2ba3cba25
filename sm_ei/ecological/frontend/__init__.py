"""The public model and results classes. Each model delegates to its backend in ``models``."""
