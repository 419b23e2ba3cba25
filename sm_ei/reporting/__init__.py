"""Reports on results.

``outline`` assembles a ``document`` from the ``sections``, which compute the tables and figures and
take their sentences from the ``templates``. One of the ``writers`` then encodes it as a file.
"""
