"""Writes a table to a file, as it is or as it was, without holding it in memory."""
