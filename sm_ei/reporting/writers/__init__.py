"""The file formats. Each module's ``render`` encodes a ``Document`` as bytes."""
