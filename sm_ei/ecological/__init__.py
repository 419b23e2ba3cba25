"""Ecological inference: how groups voted, from the margins of each unit's table."""
