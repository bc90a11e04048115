"""Projections and their plans, which compute a table from a log in full or incrementally."""
