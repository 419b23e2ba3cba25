"""The report on how groups voted: the ``details`` of each contest, and an ``overview`` of them all."""
